"""Who created, downloaded and deleted what. It holds ids only, and outlives what it speaks of."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import insert, select

from polystain_models.choices import Change
from polystain_models.errors import PolystainError
from polystain_service.accounts.projects import Caller
from polystain_service.store.database import Transaction
from polystain_service.store.records import AuditRecord
from polystain_service.store.tables import audit

RETENTION = "retention"
"""The actor that deletes what has expired."""


def record(tx: Transaction, caller: Caller, action: str, subject: str, file: str | None = None) -> None:
    tx.run(
        insert(audit).values(
            id=tx.new_id("evt"),
            at=tx.now,
            project=caller.project,
            actor=caller.actor,
            action=action,
            subject=subject,
            file=file,
        )
    )


def take_in(tx: Transaction, project: str, changes: Sequence[Change]) -> None:
    """The models' changes, which are made without the database. The caller holds the project's lock."""
    models = {each.model for each in changes}
    known = {
        at
        for (at,) in tx.all(select(audit.c.at).where(audit.c.project == project, audit.c.subject.in_(models)))
    }
    for change in (each for each in changes if each.at not in known):
        record(
            replace(tx, now=change.at), Caller(project, "operator"), f"{change.action}_model", change.model
        )


def page(
    tx: Transaction, project: str, subject: str | None, cursor: str | None, limit: int
) -> Sequence[AuditRecord]:
    query = select(audit).where(audit.c.project == project).order_by(audit.c.id.desc()).limit(limit)
    if subject:
        query = query.where(audit.c.subject == subject)
    return tx.many(AuditRecord, query.where(audit.c.id < cursor) if cursor else query)


def missing(tx: Transaction, project: str, noun: str, subject: str) -> PolystainError:
    """The refusal for an id without a row. Another project's id reads as one that never was."""
    if any(each.actor == RETENTION for each in page(tx, project, subject, None, 1)):
        return expired(noun)
    return PolystainError("not_found", f"there is no such {noun}")


def expired(noun: str) -> PolystainError:
    return PolystainError("expired", f"the {noun} has expired and was deleted; send the slide again")
