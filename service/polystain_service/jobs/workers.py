"""What the workers say of themselves, and the jobs that none of them can do."""

import time
from collections.abc import Collection

from sqlalchemy import ColumnElement, delete, exists, select

from polystain_models.errors import PolystainError
from polystain_service.jobs import jobs
from polystain_service.store import tables
from polystain_service.store.backends import Backends
from polystain_service.store.database import Transaction
from polystain_service.store.records import DeclineRecord, WorkerRecord
from polystain_service.store.tables import declines, workers

SILENT_SECONDS = 30
DECLINES = 3
DECLINE_SECONDS = 5
DISK_FULL = "worker_disk_full"


def report(tx: Transaction, name: str, models: Collection[str], fault: PolystainError | None) -> None:
    state = {"fault_code": fault and fault.code, "fault_detail": fault and fault.detail, "seen_at": tx.now}
    tx.upsert(workers, {"name": name, "models": sorted(models), **state}, replace=("models", *state))


def leave(tx: Transaction, name: str) -> None:
    tx.run(delete(workers).where((workers.c.name == name) | (workers.c.seen_at < tx.now - 86400)))


def alive(tx: Transaction) -> list[WorkerRecord]:
    return tx.many(WorkerRecord, select(workers).where(workers.c.seen_at > tx.now - SILENT_SECONDS))


def decline(tx: Transaction, job_id: str, worker: str, fault: PolystainError) -> None:
    """The caller holds the job's lock."""
    times = 1 + (tx.value(select(declines.c.times).filter_by(job_id=job_id, worker=worker)) or 0)
    row = {
        "times": times,
        "fault_code": fault.code,
        "fault_detail": fault.detail,
        "until": tx.now + DECLINE_SECONDS * times,
    }
    tx.upsert(declines, {"job_id": job_id, "worker": worker, **row}, replace=tuple(row))


class Stranded:
    """Ends a job only when the workers themselves show that none can do it. With no worker at all, jobs wait."""

    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._unserved_since: dict[str, float] = {}
        """By model."""

    def end(self) -> None:
        job = tables.jobs.c
        with self._backends.database.read() as tx:
            present = alive(tx)
            models = tx.all(select(job.model, job.model_sha256).where(job.finished_at.is_(None)).distinct())
            refused = tx.many(DeclineRecord, select(declines).where(declines.c.times >= DECLINES))
            needs = dict(
                tx.all(select(job.id, job.model_sha256).where(job.id.in_({each.job_id for each in refused})))
            )
        earlier, self._unserved_since = self._unserved_since, {}
        for name, sha256 in models if present else ():
            having = [each for each in present if sha256 in each.models]
            if all(each.fault_code == DISK_FULL for each in having):
                since = self._unserved_since[sha256] = earlier.get(sha256, time.monotonic())
                if time.monotonic() - since >= self._backends.settings.stall_seconds:
                    self._end(job.model_sha256 == sha256, _unserved(name, bool(having)))
        for each in refused:
            able = {worker.name for worker in present if needs[each.job_id] in worker.models}
            if able and able <= {other.worker for other in refused if other.job_id == each.job_id}:
                self._end(
                    job.id == each.job_id,
                    PolystainError(each.fault_code, f"no worker can do this job: {each.fault_detail}"),
                )

    def _end(self, which: ColumnElement[bool], error: PolystainError) -> None:
        job, task = tables.jobs.c, tables.tasks.c
        idle = select(job.id).where(
            which, job.finished_at.is_(None), ~exists().where(task.job_id == job.id, task.state == "running")
        )
        with self._backends.database.read() as tx:
            found = tx.all(idle)
        for (job_id,) in found:
            with self._backends.database.write() as tx:
                if (locked := jobs.lock(tx, job_id)) and tx.first(idle.where(job.id == job_id)):
                    jobs.end(tx, locked, "failed", self._backends.settings, error)


def _unserved(model: str, installed: bool) -> PolystainError:
    if installed:
        return PolystainError(
            DISK_FULL, "every worker's scratch disk is full; free some room, and send the job again"
        )
    return PolystainError(
        "model_unavailable", f"no worker has model {model} whole and unchanged; send the job again"
    )
