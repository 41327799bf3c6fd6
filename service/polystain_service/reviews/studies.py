"""Blinded rating studies: their images, each rater's own shuffle, and the scores.

Cases and positions count from 1. Sources count from 0, the real stain, and never leave the service as numbers.
"""

import secrets
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import delete, func, insert, select, update

from polystain_models.errors import PolystainError
from polystain_models.schema import Record
from polystain_service.accounts import audit
from polystain_service.accounts.projects import Caller
from polystain_service.reviews.notes import Comment, Score
from polystain_service.store import garbage
from polystain_service.store.backends import Backends
from polystain_service.store.database import Transaction
from polystain_service.store.records import RatingRecord, SittingRecord, StudyRecord
from polystain_service.store.tables import ratings, sittings, studies

REAL = "real"
MOST_SITTINGS = 1000
_STORING_SECONDS = 3600


class Design(Record):
    name: str
    stain: str
    sources: tuple[str, ...]
    patches: tuple[str, ...]


class Rating(Record):
    score: Score
    comment: Comment = ""


class SourceSummary(Record):
    source: str
    ratings: int
    mean: float | None
    counts: tuple[int, ...]
    """Of the scores 1 to 5."""


def prefix(study_id: str) -> str:
    return f"studies/{study_id}/"


def image_name(case: int, source: int | None) -> str:
    """Without a source, the H&E."""
    return f"{case}-{'he' if source is None else source}.png"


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


def of_project(tx: Transaction, project: str) -> Sequence[StudyRecord]:
    return tx.many(StudyRecord, select(studies).filter_by(project=project).order_by(studies.c.id.desc()))


def remove(tx: Transaction, caller: Caller, study_id: str) -> None:
    get(tx, caller.project, study_id)
    tx.run(delete(studies).filter_by(id=study_id))
    garbage.discard(tx, prefix(study_id))
    audit.record(tx, caller, "delete", study_id)


def begin_sitting(tx: Transaction, study: StudyRecord, rater: str) -> SittingRecord:
    if tx.value(select(func.count()).where(sittings.c.study_id == study.id)) >= MOST_SITTINGS:
        raise PolystainError("invalid_field", f"a study takes at most {MOST_SITTINGS} sittings")
    count = len(study.sources)
    orders = [secrets.SystemRandom().sample(range(count), count) for _ in study.patches]
    row = insert(sittings).values(
        id=tx.new_id("sit"), study_id=study.id, rater=rater, orders=orders, created_at=tx.now
    )
    return tx.one(SittingRecord, row.returning(sittings))


def get_sitting(tx: Transaction, study: StudyRecord, sitting_id: str, lock: bool = False) -> SittingRecord:
    query = select(sittings).filter_by(id=sitting_id, study_id=study.id)
    sitting = tx.find(SittingRecord, query.with_for_update() if lock else query)
    if sitting is None:
        raise PolystainError("not_found", "there is no such sitting")
    return sitting


def order(sitting: SittingRecord, case: int) -> list[int]:
    """The source at each position."""
    if not 1 <= case <= len(sitting.orders):
        raise PolystainError("not_found", f"this study has the cases 1 to {len(sitting.orders)}")
    return list(sitting.orders[case - 1])


def next_case(tx: Transaction, sitting: SittingRecord) -> int | None:
    rated = set(tx.run(select(ratings.c.case_number).filter_by(sitting_id=sitting.id)).scalars())
    return next((case for case in range(1, len(sitting.orders) + 1) if case not in rated), None)


def rate(tx: Transaction, sitting: SittingRecord, case: int, given: Sequence[Rating]) -> None:
    """By position. The last case ends the locked sitting, since its summary then lifts the blinding."""
    sources = order(sitting, case)
    if sitting.finished_at is not None:
        raise PolystainError("sitting_finished", "this sitting is finished, and its ratings can't be changed")
    if len(given) != len(sources):
        raise PolystainError("invalid_field", f"ratings: give one for each of the {len(sources)} images")
    for source, rating in zip(sources, given, strict=True):
        row = {"sitting_id": sitting.id, "case_number": case, "source": source, **dict(rating)}
        tx.upsert(ratings, row, replace=("score", "comment"))
    if next_case(tx, sitting) is None:
        tx.run(update(sittings).filter_by(id=sitting.id).values(finished_at=tx.now))


def finished_sittings(tx: Transaction, study: StudyRecord) -> Sequence[SittingRecord]:
    finished = sittings.c.finished_at.is_not(None)
    return tx.many(
        SittingRecord,
        select(sittings).where(sittings.c.study_id == study.id, finished).order_by(sittings.c.id),
    )


def ratings_of(tx: Transaction, sitting: SittingRecord) -> Sequence[RatingRecord]:
    query = select(ratings).filter_by(sitting_id=sitting.id)
    return tx.many(RatingRecord, query.order_by(ratings.c.case_number, ratings.c.source))


def summarise(tx: Transaction, study: StudyRecord, finished: Sequence[SittingRecord]) -> list[SourceSummary]:
    counts = [[0] * 5 for _ in study.sources]
    for sitting in finished:
        for rating in ratings_of(tx, sitting):
            counts[rating.source][rating.score - 1] += 1
    summaries = []
    for source, each in zip(study.sources, counts, strict=True):
        total, points = sum(each), sum(score * count for score, count in enumerate(each, 1))
        mean = round(points / total, 2) if total else None
        summaries.append(SourceSummary(source=source, ratings=total, mean=mean, counts=tuple(each)))
    return summaries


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
