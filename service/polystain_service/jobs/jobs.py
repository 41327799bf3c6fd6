"""A job's life: accepted, started, ended, deleted.

Whatever changes a job or the state of its tasks holds the job's row lock, so each decision sees the last.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, func, insert, select, update

from polystain_models import catalog
from polystain_models.bundle import Bundle
from polystain_models.errors import PolystainError
from polystain_service.accounts import audit, projects
from polystain_service.accounts.projects import Caller
from polystain_service.jobs import progress
from polystain_service.jobs.request import MOST_METADATA, JobRequest
from polystain_service.outbound import webhooks
from polystain_service.settings import Settings
from polystain_service.slides import slides
from polystain_service.store import garbage, tables
from polystain_service.store.database import Transaction
from polystain_service.store.records import JobRecord, Status, TaskKind
from polystain_service.store.tables import UNFINISHED, jobs, labels, plans, tasks

SEARCHED = ("accession", "slide")
"""The metadata in which a search for part of a text looks."""


@dataclass(frozen=True)
class Order:
    """A request that has passed its checks."""

    caller: Caller
    request: JobRequest
    bundle: Bundle
    fingerprint: str
    idempotency_sha256: str | None


@dataclass(frozen=True)
class Results:
    prefix: str
    report: dict[str, Any]
    report_bytes: int
    report_sha256: str


def work_prefix(job_id: str) -> str:
    return f"work/{job_id}/"


def results_prefix(job_id: str) -> str:
    return f"results/{job_id}/"


def get(tx: Transaction, project: str, job_id: str) -> JobRecord:
    job = tx.find(JobRecord, select(jobs).filter_by(id=job_id, project=project))
    if job is None:
        raise audit.missing(tx, project, "job", job_id)
    if job.expires_at is not None and job.expires_at <= tx.now:
        raise audit.expired("job")
    return job


def lock(tx: Transaction, job_id: str) -> JobRecord | None:
    return tx.find(JobRecord, select(jobs).filter_by(id=job_id).with_for_update(key_share=True))


def with_idempotency_key(tx: Transaction, project: str, idempotency_sha256: str | None) -> JobRecord | None:
    if idempotency_sha256 is None:
        return None
    return tx.find(JobRecord, select(jobs).filter_by(project=project, idempotency_sha256=idempotency_sha256))


def repeated(
    tx: Transaction, caller: Caller, idempotency_sha256: str | None, fingerprint: str
) -> JobRecord | None:
    """The job that an earlier try of this request made."""
    job = with_idempotency_key(tx, caller.project, idempotency_sha256)
    if job and job.request_sha256 != fingerprint:
        raise PolystainError(
            "idempotency_key_reused",
            f"this Idempotency-Key made {job.id}, from another slide or other fields",
        )
    return job


def check_room(tx: Transaction, project: str, settings: Settings) -> None:
    waiting = tx.value(select(func.count()).where(jobs.c.project == project, jobs.c.status == "queued"))
    if waiting >= settings.max_queued_jobs:
        raise PolystainError("queue_full", f"this project has {waiting} jobs waiting; try again later")


def accept(tx: Transaction, order: Order, slide_id: str | None, settings: Settings) -> JobRecord:
    """Queue the job. The caller holds the project's lock, and has looked for a repeat under it."""
    request, project, manifest = order.request, order.caller.project, order.bundle.manifest
    check_room(tx, project, settings)
    stains = [stain.name for stain in manifest.select(request.stains)]
    row = insert(jobs).values(
        id=tx.new_id("job"),
        project=project,
        status="queued",
        stage="queued",
        priority=request.priority,
        slide_id=slide_id,
        source_url=request.source_url,
        model=catalog.label(manifest),
        model_sha256=order.bundle.sha256,
        options=request.options.model_dump(mode="json") | {"stains": stains},
        metadata=request.metadata,
        webhook_url=request.webhook_url,
        idempotency_sha256=order.idempotency_sha256,
        request_sha256=order.fingerprint,
        progress=0,
        created_at=tx.now,
        updated_at=tx.now,
    )
    job = tx.one(JobRecord, row.returning(jobs))
    _label(tx, job, request.metadata)
    queue_tasks(tx, job.id, "plan" if slide_id else "fetch")
    audit.record(tx, order.caller, "create", job.id)
    return job


def correct(tx: Transaction, caller: Caller, job_id: str, changes: Mapping[str, str | None]) -> None:
    """Change some of a job's metadata. The audit record notes which, and never the values."""
    get(tx, caller.project, job_id)
    if (job := lock(tx, job_id)) is None:
        raise audit.missing(tx, caller.project, "job", job_id)
    metadata = {name: value for name, value in {**job.metadata, **changes}.items() if value is not None}
    if len(metadata) > MOST_METADATA:
        raise PolystainError("invalid_field", f"metadata: a job has at most {MOST_METADATA} keys")
    if changed := [name for name in changes if metadata.get(name) != job.metadata.get(name)]:
        change(tx, job, metadata=metadata)
        tx.run(delete(labels).filter_by(job_id=job_id))
        _label(tx, job, metadata)
        audit.record(tx, caller, "correct", job_id, ",".join(f"metadata.{name}" for name in changed))


def _label(tx: Transaction, job: JobRecord, metadata: Mapping[str, str]) -> None:
    pairs = {(f"metadata.{name}", value) for name, value in metadata.items()}
    pairs |= {("stain", name.casefold()) for name in job.options["stains"]}
    pairs |= {("search", metadata[name].casefold()[:512]) for name in SEARCHED if name in metadata}
    tx.run(
        insert(labels), [{"job_id": job.id, "project": job.project, "name": n, "value": v} for n, v in pairs]
    )


def queue_tasks(tx: Transaction, job_id: str, kind: TaskKind, work: tuple[float, ...] = (1.0,)) -> None:
    common = {"job_id": job_id, "kind": kind, "state": "queued", "due_at": tx.now}
    tx.run(insert(tasks), [{**common, "number": number, "work": each} for number, each in enumerate(work)])


def change(tx: Transaction, job: JobRecord, **values: Any) -> None:
    tx.run(update(jobs).filter_by(id=job.id).values(updated_at=max(tx.now, job.updated_at), **values))
    if values.get("status", job.status) != job.status:
        webhooks.announce(tx, job, values["status"])


def end(
    tx: Transaction,
    job: JobRecord,
    status: Status,
    settings: Settings,
    error: PolystainError | None = None,
    results: Results | None = None,
) -> None:
    """Give a locked, unfinished job its last status. Deleting its tasks stops and fences every worker."""
    expires_at = tx.now + settings.retention_seconds
    change(
        tx,
        job,
        status=status,
        stage="finished",
        progress=1.0 if results else progress.of(tx, job).share,
        source_url=None,
        results=results and results.prefix,
        report=results and results.report,
        report_bytes=results and results.report_bytes,
        report_sha256=results and results.report_sha256,
        error_code=error and error.code,
        error_detail=error and error.detail,
        finished_at=tx.now,
        expires_at=expires_at,
    )
    tx.run(delete(tasks).filter_by(job_id=job.id))
    tx.run(delete(tables.declines).filter_by(job_id=job.id))
    tx.run(delete(plans).filter_by(job_id=job.id))
    tx.run(update(tables.slides).filter_by(id=job.slide_id).values(expires_at=expires_at))
    garbage.discard(tx, work_prefix(job.id))
    if results is None:
        garbage.discard(tx, results_prefix(job.id))


def cancel(tx: Transaction, caller: Caller, job_id: str, settings: Settings) -> None:
    """A job that has ended stays as it is."""
    get(tx, caller.project, job_id)
    job = lock(tx, job_id)
    if job and job.status in UNFINISHED:
        end(tx, job, "canceled", settings)
        audit.record(tx, caller, "cancel", job_id)


def remove(tx: Transaction, caller: Caller, job_id: str, settings: Settings) -> list[str]:
    """Cancel the job if need be, and delete all that belongs to it. Returns the prefixes to sweep."""
    projects.lock(tx, caller.project)
    job = tx.find(JobRecord, select(jobs).filter_by(id=job_id, project=caller.project).with_for_update())
    if job is None:
        raise audit.missing(tx, caller.project, "job", job_id)
    if job.status in UNFINISHED:
        end(tx, job, "canceled", settings)
    tx.run(delete(jobs).filter_by(id=job_id))
    webhooks.forget(tx, job_id)
    garbage.discard(tx, results_prefix(job_id))
    audit.record(tx, caller, "delete", job_id)
    if job.slide_id:
        slides.remove_if_orphaned(tx, caller, job.slide_id)
    return [work_prefix(job_id), results_prefix(job_id), slides.prefix(job.slide_id or "")]
