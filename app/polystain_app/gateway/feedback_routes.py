"""A pathologist's notes on a job. A viewer link reads them; writing takes a key."""

from dataclasses import astuple

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from polystain.tables import Cell
from polystain_app.gateway import openapi
from polystain_app.gateway.deps import GatewayDep, IdempotencyKey, JobReader, KeyHolder, json_body
from polystain_app.gateway.results import result_of
from polystain_app.gateway.spreadsheet import CsvResponse, csv_response
from polystain_app.replies import Page, Time
from polystain_service.accounts import audit
from polystain_service.jobs import jobs
from polystain_service.reviews import notes
from polystain_service.reviews.notes import Note
from polystain_service.store.records import JobRecord, NoteRecord

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["feedback"])

HEADINGS = "job_id,accession,model,note_id,created_at,author,stain,x,y,width,height,rating,tags,comment"


class Feedback(Note):
    id: str
    """Sorts by time."""
    created_at: Time
    """When it was first saved."""


@router.post("/feedback", status_code=201, openapi_extra=openapi.json_body(Note))
async def add_feedback(
    request: Request,
    gateway: GatewayDep,
    caller: KeyHolder,
    job_id: str,
    idempotency_key: IdempotencyKey = None,
) -> Feedback:
    """A note has at least a rating, a tag or a comment. One sent again with its `Idempotency-Key` takes the place of
    the first."""
    fields = await json_body(request)

    def add() -> Feedback:
        with gateway.backends.database.write() as tx:
            report = result_of(jobs.get(tx, caller.project, job_id)).report
            return _view(notes.add(tx, caller, job_id, report, Note.parse(fields), idempotency_key))

    return await run_in_threadpool(add)


@router.get("/feedback")
def list_feedback(gateway: GatewayDep, caller: JobReader, job_id: str) -> Page[Feedback]:
    """All of the job's notes, oldest first."""
    with gateway.backends.database.read() as tx:
        jobs.get(tx, caller.project, job_id)
        return Page(data=[_view(row) for row in notes.of_job(tx, job_id)])


@router.get("/feedback.csv", response_class=CsvResponse)
def export_feedback(gateway: GatewayDep, caller: JobReader, job_id: str) -> CsvResponse:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    with gateway.backends.database.write() as tx:
        job = jobs.get(tx, caller.project, job_id)
        found = [_view(row) for row in notes.of_job(tx, job_id)]
        audit.record(tx, caller, "download", job_id, "feedback.csv")
    return csv_response(f"feedback-{job.id}.csv", HEADINGS.split(","), (_cells(job, note) for note in found))


@router.delete("/feedback/{note_id}", status_code=204)
def delete_feedback(gateway: GatewayDep, caller: KeyHolder, job_id: str, note_id: str) -> None:
    with gateway.backends.database.write() as tx:
        jobs.get(tx, caller.project, job_id)
        notes.remove(tx, caller, job_id, note_id)


def _view(row: NoteRecord) -> Feedback:
    return Feedback(id=row.id, created_at=row.created_at, **row.note)


def _cells(job: JobRecord, note: Feedback) -> list[Cell]:
    return [
        job.id,
        job.metadata.get("accession"),
        job.model,
        note.id,
        note.created_at.isoformat(timespec="seconds"),
        note.author,
        note.stain or "H&E",
        *(astuple(note.region) if note.region else [None] * 4),
        note.rating,
        " ".join(note.tags),
        note.comment,
    ]
