"""Stored slides: a row and one object, under a random id."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import delete, exists, insert, select

from polystain.slides.info import SlideInfo
from polystain.slides.probe import probe
from polystain_models.errors import Outage, PolystainError
from polystain_service.accounts import audit, projects
from polystain_service.accounts.projects import Caller
from polystain_service.settings import Settings
from polystain_service.store import garbage
from polystain_service.store.backends import Backends
from polystain_service.store.database import Transaction
from polystain_service.store.records import SlideRecord
from polystain_service.store.storage import Pulse
from polystain_service.store.tables import UNFINISHED, jobs, slides


@dataclass(frozen=True)
class SlideFile:
    """A slide on this machine's disk that has passed the probe."""

    path: Path
    sha256: str
    info: SlideInfo

    @classmethod
    def probed(cls, path: Path, sha256: str, suffix: str = "") -> SlideFile:
        """Without a job's µm/px: the slide may serve other jobs, which must not inherit it."""
        return cls(path, sha256, probe(path, None, suffix))


def prefix(slide_id: str) -> str:
    return f"slides/{slide_id}/"


def key(slide_id: str) -> str:
    return f"{prefix(slide_id)}slide"


@contextmanager
def storing(backends: Backends, file: SlideFile, pulse: Pulse | None = None) -> Iterator[str]:
    """Stores the file and yields its id. Unless `add` is committed inside, the object is removed again."""
    with backends.database.write() as tx:
        slide_id = tx.new_id("sld")
        garbage.reserve(tx, prefix(slide_id), backends.settings.abandoned_seconds)
    try:
        backends.storage.put(key(slide_id), file.path, pulse)
        yield slide_id
    finally:
        with suppress(Outage):  # in an outage, the reservation runs out instead
            with backends.database.write() as tx:
                garbage.release(tx, prefix(slide_id))
            garbage.sweep(backends, [prefix(slide_id)])


def add(
    tx: Transaction, caller: Caller, slide_id: str, file: SlideFile, keep: bool, settings: Settings
) -> SlideRecord:
    garbage.keep(tx, prefix(slide_id))
    audit.record(tx, caller, "create", slide_id)
    row = insert(slides).values(
        id=slide_id,
        project=caller.project,
        sha256=file.sha256,
        bytes=file.path.stat().st_size,
        info=file.info.model_dump(mode="json"),
        keep=keep,
        created_at=tx.now,
        expires_at=tx.now + (settings.retention_seconds if keep else settings.abandoned_seconds),
    )
    return tx.one(SlideRecord, row.returning(slides))


def get(tx: Transaction, project: str, slide_id: str) -> SlideRecord:
    row = tx.find(SlideRecord, select(slides).where(slides.c.id == slide_id, slides.c.project == project))
    if row is None:
        raise audit.missing(tx, project, "slide", slide_id)
    return row


def remove(tx: Transaction, caller: Caller, slide_id: str) -> None:
    """The results of its finished jobs stay."""
    projects.lock(tx, caller.project)
    get(tx, caller.project, slide_id)
    if tx.value(select(exists().where(jobs.c.slide_id == slide_id, jobs.c.status.in_(UNFINISHED)))):
        raise PolystainError("job_not_finished", "a job still needs this slide; wait for it or cancel it")
    tx.run(delete(slides).where(slides.c.id == slide_id))
    garbage.discard(tx, prefix(slide_id))
    audit.record(tx, caller, "delete", slide_id)


def remove_if_orphaned(tx: Transaction, caller: Caller, slide_id: str) -> None:
    """A slide that came with a job goes with the last job that uses it."""
    used = exists().where(jobs.c.slide_id == slide_id)
    if tx.first(select(slides.c.id).where(slides.c.id == slide_id, ~slides.c.keep, ~used)):
        remove(tx, caller, slide_id)
