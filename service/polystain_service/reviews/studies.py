"""Blinded rating studies and their images. Patches count from 1, and sources from 0, the real stain."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import delete, insert, select, update

from polystain_models.errors import PolystainError
from polystain_models.schema import Record
from polystain_service.accounts import audit
from polystain_service.accounts.projects import Caller
from polystain_service.store import garbage
from polystain_service.store.backends import Backends
from polystain_service.store.database import Transaction
from polystain_service.store.records import StudyRecord
from polystain_service.store.tables import studies

REAL = "real"
_STORING_SECONDS = 3600


class Design(Record):
    name: str
    stain: str
    sources: tuple[str, ...]
    patches: tuple[str, ...]
    side_by_side: bool
    """Whether a patch's stains are shown together, beside its H&E. Otherwise each is a case by itself."""


def prefix(study_id: str) -> str:
    return f"studies/{study_id}/"


def image_name(patch: int, source: int | None) -> str:
    """Without a source, the H&E."""
    return f"{patch}-{'he' if source is None else source}.png"


def create(backends: Backends, caller: Caller, design: Design, images: Path) -> StudyRecord:
    """`images` is a folder of files named by `image_name`."""
    with backends.database.write() as tx:
        study_id = tx.new_id("study")
        garbage.reserve(tx, prefix(study_id), _STORING_SECONDS)
    for path in images.iterdir():
        backends.storage.put(prefix(study_id) + path.name, path)
    with backends.database.write() as tx:
        garbage.keep(tx, prefix(study_id))
        audit.record(tx, caller, "create", study_id)
        row = insert(studies).values(
            id=study_id, project=caller.project, created_at=tx.now, used_at=tx.now, **dict(design)
        )
        return tx.one(StudyRecord, row.returning(studies))


def get(tx: Transaction, project: str, study_id: str) -> StudyRecord:
    study = tx.find(StudyRecord, select(studies).filter_by(id=study_id, project=project))
    if study is None:
        raise PolystainError("not_found", "there is no such study")
    return study


def case_count(study: StudyRecord) -> int:
    return len(study.patches) * (1 if study.side_by_side else len(study.sources))


def use(tx: Transaction, study: StudyRecord) -> None:
    """Lock the study, and keep its pictures for another term."""
    kept = (
        update(studies).where(studies.c.id == study.id, studies.c.used_at.is_not(None)).values(used_at=tx.now)
    )
    if not tx.run(kept).rowcount:
        raise PolystainError("expired", "nobody rated this study for so long that its pictures were deleted")


def of_project(tx: Transaction, project: str) -> Sequence[StudyRecord]:
    return tx.many(StudyRecord, select(studies).filter_by(project=project).order_by(studies.c.id.desc()))


def remove(tx: Transaction, caller: Caller, study_id: str) -> None:
    get(tx, caller.project, study_id)
    tx.run(delete(studies).filter_by(id=study_id))
    garbage.discard(tx, prefix(study_id))
    audit.record(tx, caller, "delete", study_id)


def expire_pictures(backends: Backends) -> None:
    """Those of the studies that nobody has rated for the retention period. Their scores stay."""
    with backends.database.read() as tx:
        unused = studies.c.used_at < tx.now - backends.settings.retention_seconds
        found = tx.many(StudyRecord, select(studies).where(unused).limit(100))
    for study in found:
        with backends.database.write() as tx:
            if tx.run(update(studies).where(studies.c.id == study.id, unused).values(used_at=None)).rowcount:
                garbage.discard(tx, prefix(study.id))
                audit.record(tx, Caller(study.project, audit.RETENTION), "delete", study.id, "pictures")
