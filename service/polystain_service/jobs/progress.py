"""How far a job is, from what its tasks have reported."""

from dataclasses import dataclass

from sqlalchemy import case, func, select

from polystain_service.store.database import Transaction
from polystain_service.store.records import JobRecord
from polystain_service.store.tables import jobs, tasks

# Each kind of task's part of the whole, in the order in which they run.
_WEIGHTS = {"fetch": 0.0, "plan": 0.05, "part": 0.9, "assemble": 0.05}


@dataclass(frozen=True)
class Progress:
    share: float
    eta_seconds: float | None = None


def of(tx: Transaction, job: JobRecord) -> Progress:
    if job.status != "running":
        return Progress(job.progress)
    totals = select(
        tasks.c.kind,
        func.sum(tasks.c.work).label("work"),
        func.sum(tasks.c.work * tasks.c.share).label("done"),
        func.sum(tasks.c.seconds).label("seconds"),
        func.sum(case((tasks.c.state == "running", 1), else_=0)).label("workers"),
    )
    kinds = {row.kind: row for row in tx.all(totals.filter_by(job_id=job.id).group_by(tasks.c.kind))}
    share = min(0.99, sum(_WEIGHTS[kind] * row.done / row.work for kind, row in kinds.items()))
    # What is left, at the speed measured so far, shared among the workers that are on it now.
    now = kinds.get("assemble") or kinds.get("part")
    if now is None or not now.done:
        return Progress(share)
    return Progress(share, max(0.0, now.work - now.done) * now.seconds / now.done / max(1, now.workers))


def queue_positions(tx: Transaction, project: str) -> dict[str, int]:
    """The place of each of a project's jobs that has not started; 1 is next."""
    waiting = (
        select(jobs.c.id)
        .filter_by(project=project, status="queued")
        .order_by(jobs.c.priority.desc(), jobs.c.id)
    )
    return {job_id: place for place, job_id in enumerate(tx.run(waiting).scalars().all(), 1)}
