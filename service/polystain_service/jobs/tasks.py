"""The work queue. A job runs as tasks: fetch (for a source_url), plan, its parts, and assemble.

A worker holds a task by a lease that it keeps renewing. Each claim has a new attempt number, and every write
names it, so work may be done twice but is committed once.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, and_, case, exists, func, select, update

from polystain_models.errors import PolystainError
from polystain_service.jobs import jobs, workers
from polystain_service.settings import Settings
from polystain_service.store import garbage, tables
from polystain_service.store.backends import Backends
from polystain_service.store.database import Transaction
from polystain_service.store.records import JobRecord, TaskKind, TaskRecord
from polystain_service.store.tables import UNFINISHED, declines, tasks, turns

log = logging.getLogger(__name__)

TRIES = 3
STAGES = {"fetch": "fetching", "plan": "checking", "part": "staining", "assemble": "assembling"}
WORKER_LOST = PolystainError(
    "worker_lost", f"this job stopped or hung its worker {TRIES} times; the worker may need more memory"
)


@dataclass(frozen=True)
class Claim:
    job_id: str
    kind: TaskKind
    number: int
    attempt: int

    @classmethod
    def of(cls, task: TaskRecord) -> Claim:
        return cls(task.job_id, task.kind, task.number, task.attempt)

    @property
    def held(self) -> ColumnElement[bool]:
        return and_(
            tasks.c.job_id == self.job_id,
            tasks.c.kind == self.kind,
            tasks.c.number == self.number,
            tasks.c.attempt == self.attempt,
            tasks.c.state == "running",
        )

    @property
    def part_key(self) -> str:
        return f"{jobs.work_prefix(self.job_id)}{self.number}-{self.attempt}"

    @property
    def results(self) -> str:
        return f"{jobs.results_prefix(self.job_id)}{self.attempt}/"


def count_ready(tx: Transaction) -> int:
    return int(tx.value(select(func.count()).where(_ready(tx))))


def claim(
    backends: Backends,
    worker: str,
    model_hashes: Collection[str],
    fits: Callable[[TaskRecord, JobRecord, float], bool] = lambda task, job, waited_seconds: True,
) -> tuple[TaskRecord, JobRecord] | None:
    """The next task and its job, among the jobs whose pinned model this worker has; nothing unless that one `fits`.

    Projects take turns, task by task. Priority and then age order a project's own jobs.
    """
    while True:
        with backends.database.read() as tx:
            job_id = _next_job(tx, worker, model_hashes)
        if job_id is None:
            return None
        with backends.database.write() as tx:
            job = jobs.lock(tx, job_id)
            # The heaviest part first, so that the workers of one slide finish together.
            ready = select(tasks).where(tasks.c.job_id == job_id, _ready(tx))
            task = tx.find(TaskRecord, ready.order_by(tasks.c.work.desc(), tasks.c.number).limit(1))
            if job is None or task is None:
                continue  # another worker was quicker
            if not fits(task, job, tx.now - task.due_at):
                return None
            lease = {
                "attempt": task.attempt + 1,
                "worker": worker,
                "due_at": tx.now + backends.settings.lease_seconds,
            }
            this = update(tasks).filter_by(job_id=job_id, kind=task.kind, number=task.number)
            taken = tx.one(TaskRecord, this.values(state="running", **lease).returning(tasks))
            jobs.change(tx, job, status="running", stage=STAGES[task.kind])
            tx.upsert(turns, {"project": job.project, "at": tx.now}, replace=("at",))
            return taken, job


def _next_job(tx: Transaction, worker: str, model_hashes: Collection[str]) -> str | None:
    job, project = tables.jobs.c, tables.projects.c.name
    first_of_project = (
        select(job.id)
        .where(job.project == project, job.finished_at.is_(None), job.model_sha256.in_(model_hashes))
        .where(exists().where(tasks.c.job_id == job.id, _ready(tx)))
        .where(
            ~exists().where(
                declines.c.job_id == job.id, declines.c.worker == worker, declines.c.until > tx.now
            )
        )
        .order_by(job.priority.desc(), job.id)
        .limit(1)
    )
    firsts = select(first_of_project.scalar_subquery(), turns.c.at).outerjoin_from(
        tables.projects, turns, turns.c.project == project
    )
    waiting = [(served_at or 0, job_id) for job_id, served_at in tx.all(firsts) if job_id]
    return min(waiting)[1] if waiting else None


def renew(tx: Transaction, claim: Claim, share: float, seconds: float, settings: Settings) -> bool:
    """Extend the lease and report progress. False means stop: the task was canceled or given to another."""
    furthest = case((tasks.c.share > share, tasks.c.share), else_=share)
    values = {"due_at": tx.now + settings.lease_seconds, "share": furthest, "seconds": seconds}
    return bool(tx.run(update(tasks).where(claim.held).values(values)).rowcount)


def finish(tx: Transaction, claim: Claim, seconds: float, sha256: str | None = None) -> JobRecord | None:
    """Mark the task done and return its locked job, or None if the claim no longer holds."""
    job, _ = _change(tx, claim, state="done", share=1.0, seconds=seconds, sha256=sha256)
    return job


def all_done(tx: Transaction, job_id: str) -> bool:
    return not tx.value(select(exists().where(tasks.c.job_id == job_id, tasks.c.state != "done")))


def finished_parts(tx: Transaction, job_id: str) -> list[tuple[str, str]]:
    """The key and hash of each part's file, in the plan's order."""
    rows = tx.many(TaskRecord, select(tasks).filter_by(job_id=job_id, kind="part").order_by(tasks.c.number))
    return [(Claim.of(row).part_key, row.sha256 or "") for row in rows]


def hand_back(
    tx: Transaction,
    claim: Claim,
    settings: Settings,
    fault: PolystainError | None = None,
    pause_seconds: float = 0,
    tries: int = TRIES,
) -> bool:
    """Queue the task again, if the claim still holds. A `fault` counts against it, and on the last try ends the job."""
    failures = tasks.c.failures + int(fault is not None)
    job, task = _change(tx, claim, state="queued", due_at=tx.now + pause_seconds, failures=failures)
    if job and task:
        _discard_output(tx, claim, job)
        if fault and task.failures >= tries:
            jobs.end(tx, job, "failed", settings, fault)
    return task is not None


def hand_back_all(backends: Backends, worker: str, fault: PolystainError | None) -> None:
    """For a worker that is leaving, or is known to have died."""
    with backends.database.write() as tx:
        for task in tx.many(
            TaskRecord, select(tasks).filter_by(state="running", worker=worker).order_by(tasks.c.job_id)
        ):
            hand_back(tx, Claim.of(task), backends.settings, fault)
        workers.leave(tx, worker)


def lapsed(tx: Transaction) -> list[Claim]:
    silent = select(tasks).where(tasks.c.state == "running", tasks.c.due_at < tx.now)
    return [Claim.of(task) for task in tx.many(TaskRecord, silent)]


def reap(backends: Backends, claims: list[Claim]) -> None:
    """Take back the tasks whose leases have run out, unless they were renewed meanwhile."""
    for claim in claims:
        with backends.database.write() as tx:
            jobs.lock(tx, claim.job_id)
            if tx.first(select(tasks).where(claim.held, tasks.c.due_at < tx.now)):
                log.warning("the lease on %s %d of %s ran out", claim.kind, claim.number, claim.job_id)
                hand_back(tx, claim, backends.settings, WORKER_LOST)


def _ready(tx: Transaction) -> ColumnElement[bool]:
    return and_(tasks.c.state == "queued", tasks.c.due_at <= tx.now)


def _change(tx: Transaction, claim: Claim, **values: Any) -> tuple[JobRecord | None, TaskRecord | None]:
    job = jobs.lock(tx, claim.job_id)
    task = tx.find(TaskRecord, update(tasks).where(claim.held).values(values).returning(tasks))
    if task is None:
        _discard_output(tx, claim, job)
        return None, None
    return job, task


def _discard_output(tx: Transaction, claim: Claim, job: JobRecord | None) -> None:
    """A claim can also be refused because its own commit went through unseen, so look at what the job uses."""
    if job is None or job.status not in UNFINISHED:
        garbage.discard(tx, jobs.work_prefix(claim.job_id))
    if claim.kind == "assemble" and (job is None or job.results != claim.results):
        garbage.discard(tx, claim.results)
