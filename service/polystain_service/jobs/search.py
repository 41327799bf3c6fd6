"""Finding a project's jobs, newest first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Select, func, or_, select

from polystain_service.store.database import Transaction
from polystain_service.store.records import JobRecord
from polystain_service.store.tables import jobs, labels

FEW_JOBS = 2000


@dataclass(frozen=True)
class JobFilter:
    statuses: Sequence[str] = ()
    slide_id: str | None = None
    stain: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    updated_after: float | None = None
    model: str | None = None
    """NAME@VERSION, or NAME for all its versions."""
    text: str | None = None
    """Part of an accession or a slide's label, in any letter case."""


@dataclass(frozen=True)
class _Filter:
    ids: Select[Any]
    """The project's jobs that pass, from an index."""
    passes: ColumnElement[bool]
    """The same, as a test of one job."""


def page(
    tx: Transaction, project: str, wanted: JobFilter, cursor: str | None, limit: int
) -> Sequence[JobRecord]:
    """Starts from a filter that few jobs pass; if there is none, walks an index from the newest job on."""
    job = jobs.c
    filters: list[_Filter] = []
    ours = select(job.id).where(job.project == project)
    if wanted.slide_id is not None:
        filters.append(
            _Filter(
                ours.where(job.slide_id == wanted.slide_id), _unindexed(tx, job.slide_id) == wanted.slide_id
            )
        )
    pairs = [(f"metadata.{name}", value) for name, value in wanted.metadata.items()]
    pairs += [("stain", wanted.stain.casefold())] if wanted.stain is not None else []
    for name, value in pairs:
        labelled = select(labels.c.job_id).filter_by(name=name, value=value)
        filters.append(
            _Filter(labelled.filter_by(project=project), labelled.filter_by(job_id=job.id).exists())
        )
    if wanted.text:
        holds = select(labels.c.job_id).where(
            labels.c.name == "search", labels.c.value.contains(wanted.text.casefold(), autoescape=True)
        )
        filters.append(_Filter(holds.filter_by(project=project), holds.filter_by(job_id=job.id).exists()))
    if wanted.model is not None:
        used = [
            each
            for each in _models(tx, project)
            if wanted.model.casefold() in (each.casefold(), each.casefold().partition("@")[0])
        ]
        filters.append(_Filter(ours.where(job.model.in_(used)), _unindexed(tx, job.model).in_(used)))
    if wanted.statuses:
        filters.append(
            _Filter(
                ours.where(job.status.in_(wanted.statuses)), _unindexed(tx, job.status).in_(wanted.statuses)
            )
        )
    if (after := wanted.updated_after) is not None:
        filters.append(_Filter(ours.where(job.updated_at > after), _unindexed(tx, job.updated_at) > after))

    unexpired = or_(job.expires_at.is_(None), _unindexed(tx, job.expires_at) > tx.now)
    query = select(jobs).where(unexpired, *(each.passes for each in filters))
    order: ColumnElement[str] = job.id
    if narrow := next((each for each in filters if _few(tx, each.ids)), None):
        query = query.where(job.id.in_(narrow.ids.correlate(None)))
    elif pairs:
        label = labels.alias()
        first = (label.c.project == project, label.c.name == pairs[0][0], label.c.value == pairs[0][1])
        query, order = query.join(label, label.c.job_id == job.id).where(*first), label.c.job_id
    else:
        query = query.where(job.project == project)
    if cursor:
        query = query.where(order < cursor)
    return tx.many(JobRecord, query.order_by(order.desc()).limit(limit))


def _models(tx: Transaction, project: str) -> Iterator[str]:
    """Those that the project's jobs have used, by one step through the index for each."""
    model = ""
    while model := tx.value(
        select(func.min(jobs.c.model)).where(jobs.c.project == project, jobs.c.model > model)
    ):
        yield model


def _unindexed(tx: Transaction, column: ColumnElement[Any]) -> ColumnElement[Any]:
    """SQLite has no statistics and takes any index that fits, so hide it. PostgreSQL plans better unhindered."""
    return func.coalesce(column, None) if tx.on_sqlite else column


def _few(tx: Transaction, ids: Select[Any]) -> bool:
    return tx.first(ids.offset(FEW_JOBS).limit(1)) is None


def unfinished_with(tx: Transaction, model_sha256: str) -> int:
    """In all projects."""
    return int(
        tx.value(
            select(func.count()).where(jobs.c.finished_at.is_(None), jobs.c.model_sha256 == model_sha256)
        )
    )
