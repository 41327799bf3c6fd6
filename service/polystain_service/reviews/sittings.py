"""A sitting is one rater's pass through a study, in an order of their own that never leaves the service.

Cases and positions count from 1.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, insert, select, update

from polystain_models.errors import PolystainError
from polystain_models.manifest import same_name
from polystain_models.schema import Record
from polystain_service.accounts import audit
from polystain_service.accounts.projects import Caller
from polystain_service.reviews import studies
from polystain_service.reviews.notes import Comment, Score
from polystain_service.store.database import Transaction
from polystain_service.store.records import RatingRecord, SittingRecord, StudyRecord
from polystain_service.store.tables import ratings, sittings

MOST_SITTINGS = 1000


class Rating(Record):
    score: Score
    comment: Comment = ""


class SourceSummary(Record):
    source: str
    """`real`, or a model's name, version and hash."""
    ratings: int
    """How many scores its pictures got."""
    mean: float | None
    """Of those scores."""
    counts: tuple[int, ...]
    """Of the scores 1 to 5."""


class Case(NamedTuple):
    patch: int
    sources: Sequence[int]
    """By position."""


def begin(tx: Transaction, study: StudyRecord, rater: str) -> SittingRecord:
    """A rater has one sitting, so a name that is known goes on with its own."""
    studies.use(tx, study)
    rater, earlier = " ".join(rater.split()), of_study(tx, study)
    if not rater:
        raise PolystainError("invalid_field", "rater: give a name")
    if known := next((each for each in earlier if same_name(each.rater) == same_name(rater)), None):
        return known
    if len(earlier) >= MOST_SITTINGS:
        raise PolystainError("invalid_field", f"a study takes at most {MOST_SITTINGS} sittings")
    row = insert(sittings).values(
        id=tx.new_id("sit"),
        study_id=study.id,
        rater=rater,
        orders=[_shuffled(len(study.sources)) for _ in study.patches],
        cases=None if study.side_by_side else _shuffled(studies.case_count(study)),
        created_at=tx.now,
    )
    return tx.one(SittingRecord, row.returning(sittings))


def get(tx: Transaction, study: StudyRecord, sitting_id: str) -> SittingRecord:
    sitting = tx.find(SittingRecord, select(sittings).filter_by(id=sitting_id, study_id=study.id))
    if sitting is None:
        raise PolystainError("not_found", "there is no such sitting; the study's owner may have removed it")
    return sitting


def of_study(tx: Transaction, study: StudyRecord) -> Sequence[SittingRecord]:
    return tx.many(SittingRecord, select(sittings).filter_by(study_id=study.id).order_by(sittings.c.id))


def finished(tx: Transaction, study: StudyRecord) -> list[SittingRecord]:
    return [each for each in of_study(tx, study) if each.finished_at is not None]


def remove(tx: Transaction, caller: Caller, study: StudyRecord, sitting_id: str) -> None:
    tx.run(delete(sittings).filter_by(id=get(tx, study, sitting_id).id))
    audit.record(tx, caller, "delete_sitting", study.id)


def cases(sitting: SittingRecord) -> list[Case]:
    if sitting.cases is None:
        return [Case(patch, order) for patch, order in enumerate(sitting.orders, 1)]
    pictures = (divmod(each, len(sitting.orders[0])) for each in sitting.cases)
    return [Case(patch + 1, [source]) for patch, source in pictures]


def case(sitting: SittingRecord, number: int) -> Case:
    if not 1 <= number <= len(found := cases(sitting)):
        raise PolystainError("not_found", f"this study has the cases 1 to {len(found)}")
    return found[number - 1]


def given(tx: Transaction, sitting: SittingRecord) -> list[list[Rating]]:
    """For each case, its ratings by position; none where it has not been rated."""
    rows = tx.many(RatingRecord, select(ratings).filter_by(sitting_id=sitting.id))
    stored = {(row.case_number, row.source): Rating(score=row.score, comment=row.comment) for row in rows}
    return [
        [stored[patch, source] for source in sources if (patch, source) in stored]
        for patch, sources in cases(sitting)
    ]


def rate(
    tx: Transaction,
    study: StudyRecord,
    sitting_id: str,
    number: int,
    new: Sequence[Rating],
    replaces: Sequence[Rating] | None,
) -> SittingRecord:
    """The last case ends the sitting, since its summary then lifts the blinding."""
    studies.use(tx, study)
    sitting = get(tx, study, sitting_id)
    (patch, sources), so_far = case(sitting, number), given(tx, sitting)
    if len(new) != len(sources):
        raise PolystainError("invalid_field", f"ratings: give one for each of the {len(sources)} images")
    if so_far[number - 1] == list(new):  # sent again, since the reply was lost
        return sitting
    if sitting.finished_at is not None:
        raise PolystainError("sitting_finished", "this sitting is finished, and its ratings can't be changed")
    if replaces is not None and so_far[number - 1] != list(replaces):
        raise PolystainError(
            "already_rated", "this case has other ratings than `replaces` says; fetch it again"
        )
    for source, rating in zip(sources, new, strict=True):
        row = {"sitting_id": sitting.id, "case_number": patch, "source": source, **dict(rating)}
        tx.upsert(ratings, row, replace=("score", "comment"))
    if all(given(tx, sitting)):
        tx.run(update(sittings).filter_by(id=sitting.id).values(finished_at=tx.now))
    return sitting


def summarise(tx: Transaction, study: StudyRecord, of: Sequence[SittingRecord]) -> list[SourceSummary]:
    counts = [[0] * 5 for _ in study.sources]
    for rating in tx.many(
        RatingRecord, select(ratings).where(ratings.c.sitting_id.in_([each.id for each in of]))
    ):
        counts[rating.source][rating.score - 1] += 1
    summaries = []
    for source, each in zip(study.sources, counts, strict=True):
        total, points = sum(each), sum(score * count for score, count in enumerate(each, 1))
        mean = round(points / total, 2) if total else None
        summaries.append(SourceSummary(source=source, ratings=total, mean=mean, counts=tuple(each)))
    return summaries


def _shuffled(count: int) -> list[int]:
    return secrets.SystemRandom().sample(range(count), count)
