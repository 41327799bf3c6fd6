"""A pathologist's notes on a job. They go when the job goes."""

import hashlib
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from sqlalchemy import delete, func, insert, select, update

from polystain.geometry import Region
from polystain.report import Report
from polystain_models.errors import PolystainError
from polystain_models.schema import Record
from polystain_service.accounts import audit
from polystain_service.accounts.projects import Caller
from polystain_service.jobs import jobs
from polystain_service.store.database import Transaction
from polystain_service.store.records import NoteRecord
from polystain_service.store.tables import notes

MOST_NOTES = 1000
"""On one job, so that its list needs no paging."""

_NO_NUL = r"^[^\x00]*$"
Comment = Annotated[str, Field(max_length=4000, pattern=_NO_NUL, description="Free text.")]
PersonName = Annotated[
    str, Field(max_length=100, pattern=_NO_NUL, description="A name, which is not verified.")
]
Score = Annotated[int, Field(ge=1, le=5, strict=True, description="1 is worst, 5 best.")]
Tag = Literal["false_positive", "false_negative", "artefact", "would_order_real_stain"]


class Note(Record):
    region: Region | None = Field(
        default=None, description="In the slide's full-resolution pixels. None: the whole slide."
    )
    stain: str | None = Field(default=None, description="One of the job's. None: the H&E.")
    rating: Score | None = Field(default=None, description="1 is worst, 5 best.")
    tags: tuple[Tag, ...] = Field(default=(), max_length=4, description="What is wrong here.")
    comment: Comment = ""
    author: PersonName = ""

    @model_validator(mode="after")
    def _say_something(self) -> Self:
        if not (self.rating or self.tags or self.comment.strip()):
            raise ValueError("give a rating, a tag or a comment")
        return self


def add(
    tx: Transaction, caller: Caller, job_id: str, report: Report, note: Note, key: str | None
) -> NoteRecord:
    """A note with the same idempotency `key` as an earlier one takes its place."""
    report.slide.require_inside(note.region)
    stains = {stain.name.casefold(): stain.name for stain in report.stains}
    if note.stain is not None and note.stain.casefold() not in stains:
        raise PolystainError(
            "unknown_stain", f"this job has no such stain; it has {', '.join(stains.values())}"
        )
    if jobs.lock(tx, job_id) is None:
        raise audit.missing(tx, caller.project, "job", job_id)
    tidied = {"stain": note.stain and stains[note.stain.casefold()], "tags": list(dict.fromkeys(note.tags))}
    content, sha256 = note.model_dump(mode="json") | tidied, key and hashlib.sha256(key.encode()).hexdigest()
    again = update(notes).filter_by(job_id=job_id, idempotency_sha256=sha256).values(note=content)
    if key and (earlier := tx.find(NoteRecord, again.returning(notes))):
        return earlier
    if tx.value(select(func.count()).where(notes.c.job_id == job_id)) >= MOST_NOTES:
        raise PolystainError("invalid_field", f"a job holds at most {MOST_NOTES} notes; delete some first")
    row = insert(notes).values(
        id=tx.new_id("note"), job_id=job_id, note=content, idempotency_sha256=sha256, created_at=tx.now
    )
    audit.record(tx, caller, "add_note", job_id)
    return tx.one(NoteRecord, row.returning(notes))


def of_job(tx: Transaction, job_id: str) -> Sequence[NoteRecord]:
    return tx.many(NoteRecord, select(notes).filter_by(job_id=job_id).order_by(notes.c.id))


def remove(tx: Transaction, caller: Caller, job_id: str, note_id: str) -> None:
    if not tx.run(delete(notes).filter_by(job_id=job_id, id=note_id)).rowcount:
        raise PolystainError("not_found", "there is no such note")
    audit.record(tx, caller, "delete_note", job_id)
