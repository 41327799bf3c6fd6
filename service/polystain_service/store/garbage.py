"""Storage prefixes that are to be removed.

Storage has no transactions, so the intent to delete is a row, committed with the change that causes it.
Nothing is ever deleted for being unknown to the database: a restored backup must not cost newer objects.
"""

import logging
from collections.abc import Sequence

from sqlalchemy import delete, select, update

from polystain_models.errors import Outage
from polystain_service.store.backends import Backends
from polystain_service.store.database import Transaction
from polystain_service.store.storage import unavailable
from polystain_service.store.tables import garbage

log = logging.getLogger(__name__)

RETRY_SECONDS = 10
SECOND_SWEEP_SECONDS = 3600
"""Every prefix is swept twice, in case a writer that had lost its claim was still at work the first time."""


def discard(tx: Transaction, prefix: str) -> None:
    tx.upsert(garbage, {"prefix": prefix, "state": "due", "due_at": tx.now}, replace=("state", "due_at"))


def reserve(tx: Transaction, prefix: str, seconds: float) -> None:
    """Call before writing under a prefix that no row owns yet: it is removed unless `keep` comes in time."""
    tx.upsert(garbage, {"prefix": prefix, "state": "reserved", "due_at": tx.now + seconds})


def keep(tx: Transaction, prefix: str) -> None:
    if not tx.run(delete(garbage).where(garbage.c.prefix == prefix, garbage.c.state == "reserved")).rowcount:
        raise unavailable("storing took too long")


def release(tx: Transaction, prefix: str) -> None:
    """End a reservation now. Does nothing to a prefix that was kept."""
    tx.run(update(garbage).where(garbage.c.prefix == prefix).values(state="due", due_at=tx.now))


def sweep_now(backends: Backends, prefixes: Sequence[str]) -> bool:
    """Whether they are gone now. If not, housekeeping goes on trying, and the log and the metrics say so."""
    try:
        sweep(backends, prefixes)
    except Outage as error:
        log.error("a deletion is not complete, and will be tried again: %s", error.detail)
        return False
    return True


def sweep(backends: Backends, only: Sequence[str] | None = None) -> int:
    """Remove a batch of what is due, or of `only` those prefixes. Returns how many were removed."""
    with backends.database.read() as tx:
        due = garbage.c.due_at <= tx.now
        # Named prefixes are taken even from another sweep that is under way.
        wanted = due if only is None else garbage.c.prefix.in_(only) & (garbage.c.state == "due")
        rows = tx.all(select(garbage).where(wanted).order_by(garbage.c.due_at).limit(100))
    for row in rows:
        this = garbage.c.prefix == row.prefix
        with backends.database.write() as tx:
            retry_at = tx.now + RETRY_SECONDS
            taken = tx.run(
                update(garbage)
                .where(this, garbage.c.due_at == row.due_at)
                .values(state="swept" if row.state == "swept" else "due", due_at=retry_at)
            ).rowcount
        if not taken and only is None:
            continue
        backends.storage.delete(row.prefix)
        with backends.database.write() as tx:
            untouched = this & (garbage.c.due_at == retry_at)
            again = update(garbage).values(state="swept", due_at=tx.now + SECOND_SWEEP_SECONDS)
            tx.run((delete(garbage) if row.state == "swept" else again).where(untouched))
    return len(rows)
