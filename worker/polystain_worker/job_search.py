"""Finding a project's jobs, newest first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import exists, or_, select

from polystain_worker.database import Row, Transaction
from polystain_worker.tables import jobs, labels


@dataclass(frozen=True)
class JobFilter:
    statuses: Sequence[str] = ()
    slide_id: str | None = None
    stain: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    updated_after: float | None = None


def page(tx: Transaction, project: str, wanted: JobFilter, cursor: str | None, limit: int) -> Sequence[Row]:
    query = select(jobs).where(
        jobs.c.project == project, or_(jobs.c.expires_at.is_(None), jobs.c.expires_at > tx.now)
    )
    if wanted.statuses:
        query = query.where(jobs.c.status.in_(wanted.statuses))
    if wanted.slide_id is not None:
        query = query.where(jobs.c.slide_id == wanted.slide_id)
    if wanted.updated_after is not None:
        query = query.where(jobs.c.updated_at > wanted.updated_after)

    pairs = [(f"metadata.{name}", value) for name, value in wanted.metadata.items()]
    if wanted.stain is not None:
        pairs.append(("stain", wanted.stain.casefold()))
    order: Any = jobs.c.id
    for position, (name, value) in enumerate(pairs):
        label = labels.alias()
        match = (label.c.job_id == jobs.c.id) & (label.c.name == name) & (label.c.value == value)
        if position == 0:
            # The labels' index is in job order too, so the database can walk it and stop at the limit.
            query, order = query.join(label, match & (label.c.project == project)), label.c.job_id
        else:
            query = query.where(exists().where(match))
    if cursor:
        query = query.where(order < cursor)
    return tx.all(query.order_by(order.desc()).limit(limit))
