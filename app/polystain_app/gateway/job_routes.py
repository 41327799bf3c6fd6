"""Creating, watching, finding, canceling and deleting jobs."""

import asyncio
import hashlib
import time
from datetime import UTC, datetime
from typing import Annotated, get_args

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from polystain_app.gateway import admission, openapi
from polystain_app.gateway.bodies import FORM, Form, media_type
from polystain_app.gateway.deps import Gateway, GatewayDep, IdempotencyKey, JobReader, KeyHolder, json_body
from polystain_app.gateway.results import deleted
from polystain_app.gateway.views import Cursor, Limit, base_url, job_views, next_cursor
from polystain_app.replies import Job, Page
from polystain_models.errors import PolystainError
from polystain_service import logs
from polystain_service.accounts.projects import Caller
from polystain_service.jobs import jobs, search
from polystain_service.jobs.request import Correction, JobRequest
from polystain_service.store.records import Status
from polystain_service.store.tables import UNFINISHED

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

LONGEST_WAIT_SECONDS = 300
_FILTERS = {"status", "slide_id", "stain", "updated_after", "model", "q", "cursor", "limit"}
_MOST_FILTERS = 32


@router.post("", status_code=202, openapi_extra=openapi.JOB_BODY)
async def create_job(
    request: Request,
    response: Response,
    gateway: GatewayDep,
    caller: KeyHolder,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Send a form with `file`, or JSON with `slide_id` or `source_url`. A repeated `Idempotency-Key` returns
    the first job, with the header `Idempotent-Replayed: true`."""
    backends = gateway.backends
    key = hashlib.sha256(idempotency_key.encode()).hexdigest() if idempotency_key else None
    await run_in_threadpool(admission.check_room, backends, caller, key)
    if media_type(request) == FORM:
        async with gateway.receiving(caller.project) as file:
            form = Form(file)
            await form.read(request, backends.settings)
            asked, upload = JobRequest.parse(form.fields()), form if form.has_file else None
            admitted = await gateway.store(
                caller.project, lambda: admission.admit(backends, caller, asked, upload, key)
            )
            gateway.announce_work()
    elif media_type(request) == "application/json":
        asked = JobRequest.parse(await json_body(request))
        admitted = await run_in_threadpool(admission.admit, backends, caller, asked, None, key)
        gateway.announce_work()
    else:
        raise PolystainError(
            "malformed_request",
            f"send {FORM} (curl -F) or application/json; a slide as a raw body goes to /v1/slides",
        )
    logs.note(job_id=admitted.job.id)
    response.headers["Location"] = f"/v1/jobs/{admitted.job.id}"
    if admitted.repeated:
        response.headers["Idempotent-Replayed"] = "true"

    def view() -> Job:
        with backends.database.read() as tx:
            return job_views(tx, [admitted.job], gateway, caller, base_url(gateway, request))[0]

    return await run_in_threadpool(view)


@router.get("")
def list_jobs(
    request: Request,
    gateway: GatewayDep,
    caller: KeyHolder,
    status: Annotated[list[str] | None, Query(description="One, or several separated by commas.")] = None,
    slide_id: Annotated[str | None, Query(description="The jobs of one stored slide.")] = None,
    stain: Annotated[str | None, Query(description="The jobs that asked for it.")] = None,
    model: Annotated[str | None, Query(description="NAME@VERSION, or NAME for all its versions.")] = None,
    q: Annotated[
        str | None,
        Query(
            max_length=512,
            description="Part of `metadata.accession` or `metadata.slide`, in any letter case.",
        ),
    ] = None,
    updated_after: Annotated[datetime | None, Query(description="Without a zone it is UTC.")] = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Page[Job]:
    """Newest first. `metadata.KEY=VALUE` keeps the jobs with exactly that value. Filters combine with "and"."""
    statuses = [each.strip().lower() for given in status or () for each in given.split(",")]
    if not set(statuses) <= set(get_args(Status)):
        raise PolystainError("invalid_field", f"status: use {', '.join(get_args(Status))}")
    if updated_after and updated_after.tzinfo is None:
        updated_after = updated_after.replace(tzinfo=UTC)
    after = updated_after.timestamp() if updated_after else None
    wanted = search.JobFilter(statuses, slide_id, stain, _metadata_filters(request), after, model, q)
    with gateway.backends.database.read() as tx:
        rows = search.page(tx, caller.project, wanted, cursor, limit + 1)
        views = job_views(tx, rows[:limit], gateway, caller, base_url(gateway, request))
    return Page(data=views, next_cursor=next_cursor(rows, limit))


@router.get("/{job_id}")
async def get_job(
    request: Request,
    gateway: GatewayDep,
    caller: JobReader,
    job_id: str,
    wait: Annotated[
        float,
        Query(
            ge=0,
            allow_inf_nan=False,
            description=f"Wait this long, {LONGEST_WAIT_SECONDS} s at most, for the end.",
        ),
    ] = 0,
) -> Job:
    def unfinished() -> bool:
        with gateway.backends.database.read() as tx:
            return jobs.get(tx, caller.project, job_id).status in UNFINISHED

    started = time.monotonic()
    while (left := min(wait, LONGEST_WAIT_SECONDS) - (time.monotonic() - started)) > 0:
        if (
            gateway.stopping.is_set()
            or not await run_in_threadpool(unfinished)
            or await request.is_disconnected()
        ):
            break
        # Looking ever less often adds at most 3% to the wait, and keeps a long one cheap.
        await asyncio.sleep(min(left, 1.0, max(0.03, (time.monotonic() - started) * 0.03)))
    return await run_in_threadpool(_view, gateway, caller, job_id, request)


@router.patch("/{job_id}", openapi_extra=openapi.json_body(Correction))
async def correct_job(request: Request, gateway: GatewayDep, caller: KeyHolder, job_id: str) -> Job:
    """Correct a job's metadata, such as a wrong accession. The audit record notes which keys changed."""
    asked = Correction.parse(await json_body(request))

    def correct() -> Job:
        with gateway.backends.database.write() as tx:
            jobs.correct(tx, caller, job_id, asked.metadata)
        return _view(gateway, caller, job_id, request)

    return await run_in_threadpool(correct)


@router.post("/{job_id}/cancel")
def cancel_job(request: Request, gateway: GatewayDep, caller: KeyHolder, job_id: str) -> Job:
    """A job that has already ended is returned as it is."""
    with gateway.backends.database.write() as tx:
        jobs.cancel(tx, caller, job_id, gateway.backends.settings)
    return _view(gateway, caller, job_id, request)


@router.delete("/{job_id}", **openapi.DELETED)
def delete_job(gateway: GatewayDep, caller: KeyHolder, job_id: str) -> Response:
    """Cancels the job if need be. Removes its results, metadata and feedback, and a slide that came with it."""
    with gateway.backends.database.write() as tx:
        prefixes = jobs.remove(tx, caller, job_id, gateway.backends.settings)
    return deleted(gateway.backends, prefixes)


def _view(gateway: Gateway, caller: Caller, job_id: str, request: Request) -> Job:
    with gateway.backends.database.read() as tx:
        job = jobs.get(tx, caller.project, job_id)
        return job_views(tx, [job], gateway, caller, base_url(gateway, request))[0]


def _metadata_filters(request: Request) -> dict[str, str]:
    """A misspelt or doubled filter is refused: ignoring it would return other patients' jobs."""
    names = [name for name, _ in request.query_params.multi_items() if name != "status"]
    for name in names:
        if name not in _FILTERS and not name.startswith("metadata."):
            raise PolystainError("invalid_field", f"{name}: use metadata.KEY, {', '.join(sorted(_FILTERS))}")
    if len(set(names)) < len(names) or len(names) > _MOST_FILTERS:
        raise PolystainError("invalid_field", f"give each filter once, and {_MOST_FILTERS} at most")
    return {n.removeprefix("metadata."): request.query_params[n] for n in names if n not in _FILTERS}
