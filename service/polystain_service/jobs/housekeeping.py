"""What every gateway does in the background: take back lost work, wake workers, and delete what has expired."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import exists, select

from polystain_models.errors import Outage, PolystainError
from polystain_service.accounts import audit, projects
from polystain_service.accounts.projects import Caller
from polystain_service.jobs import jobs, tasks
from polystain_service.jobs.workers import Stranded
from polystain_service.slides import slides, uploads
from polystain_service.store import garbage, tables
from polystain_service.store.backends import Backends

log = logging.getLogger(__name__)

EVERY_SECONDS = 1.0


class Housekeeper:
    def __init__(
        self, backends: Backends, wake_workers: Callable[[int], None], *more: Callable[[], None]
    ) -> None:
        """`more` are further chores."""
        self._more = more
        self._backends = backends
        self._wake_workers = wake_workers
        self._new_work = threading.Event()
        self._stopped = False
        self._database_up_since: float | None = None

    def announce_work(self) -> None:
        """Wake the workers now. Returns at once, even if the broker hangs."""
        self._new_work.set()

    @contextmanager
    def running(self) -> Iterator[None]:
        # A thread each, so that a slow broker or storage does not delay the others.
        chores = (
            (self._dispatch, self._new_work),
            (self._reap, threading.Event()),
            (self._clean, threading.Event()),
            *((chore, threading.Event()) for chore in (Stranded(self._backends).end, *self._more)),
        )
        for chore, early in chores:
            threading.Thread(target=self._repeat, args=(chore, early), daemon=True).start()
        try:
            yield
        finally:
            self._stopped = True

    def _repeat(self, chore: Callable[[], None], early: threading.Event) -> None:
        while not self._stopped:
            early.clear()
            try:
                chore()
            except PolystainError as error:
                log.warning("%s", error)
            except Exception:
                log.exception("housekeeping failed")
            early.wait(EVERY_SECONDS)

    def _dispatch(self) -> None:
        with self._backends.database.read() as tx:
            ready = tasks.count_ready(tx)
        if ready:
            self._wake_workers(ready)

    def _reap(self) -> None:
        """No worker can renew a lease while the database is away, so they get one lease's time after that."""
        up_since, self._database_up_since = self._database_up_since or time.monotonic(), None
        with self._backends.database.read() as tx:
            lapsed = tasks.lapsed(tx)
        if time.monotonic() - up_since > self._backends.settings.lease_seconds:
            tasks.reap(self._backends, lapsed)
        self._database_up_since = up_since

    def _clean(self) -> None:
        expire(self._backends)
        try:
            while garbage.sweep(self._backends) and not self._stopped:
                pass
        except Outage as error:
            log.error("what was deleted is still in the storage: %s", error.detail)


def expire(backends: Backends) -> None:
    """Delete a batch of the jobs, uploads and slides whose time is up."""
    for table in (tables.jobs, tables.uploads, tables.slides):
        with backends.database.read() as tx:
            expired = select(table.c.id, table.c.project).where(table.c.expires_at <= tx.now)
            if table is tables.slides:  # the end of the job gives the slide a new term
                job = tables.jobs.c
                expired = expired.where(
                    ~exists().where(job.slide_id == table.c.id, job.finished_at.is_(None))
                )
            rows = tx.all(expired.limit(100))
        for row in rows:
            caller = Caller(row.project, audit.RETENTION)
            with backends.database.write() as tx:
                projects.lock(tx, row.project)
                if not tx.first(expired.where(table.c.id == row.id)):
                    continue
                if table is tables.jobs:
                    jobs.remove(tx, caller, row.id, backends.settings)
                elif table is tables.uploads:
                    uploads.remove(tx, caller, row.id)
                else:
                    slides.remove(tx, caller, row.id)
