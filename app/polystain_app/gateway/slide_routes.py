"""Slides that are uploaded once for many jobs: in one request, or in parts that can be resumed."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from polystain_app.gateway import openapi
from polystain_app.gateway.bodies import FORM, media_type, pour
from polystain_app.gateway.deps import GatewayDep, KeyHolder, json_body
from polystain_app.gateway.results import deleted
from polystain_app.gateway.spool import SpoolFile
from polystain_app.gateway.views import Cursor, Limit, next_cursor, reply
from polystain_app.replies import Page, Slide, Upload, UploadPart
from polystain_models.errors import MachineFault, PolystainError
from polystain_models.schema import Record
from polystain_service.accounts import projects
from polystain_service.accounts.projects import Caller
from polystain_service.jobs.request import Sha256
from polystain_service.slides import slides, uploads
from polystain_service.store.backends import Backends
from polystain_service.store.database import Transaction
from polystain_service.store.records import SlideRecord, UploadRecord

router = APIRouter(prefix="/v1", tags=["slides"])

PART_BYTES = 16 * 2**20
MOST_PARTS = 10_000

Checksum = Annotated[Sha256 | None, Query(description="The body's SHA-256, to have it checked.")]


class UploadRequest(Record):
    bytes: int = Field(gt=0, description="The whole file's size.")
    sha256: Sha256 | None = Field(
        default=None, description="With it, an earlier upload of the file is returned."
    )
    keep: bool = Field(default=True, description="If false, the slide is deleted with its last job.")


@router.post("/slides", status_code=201, openapi_extra=openapi.RAW_BODY)
async def create_slide(
    request: Request, response: Response, gateway: GatewayDep, caller: KeyHolder, sha256: Checksum = None
) -> Slide:
    """The body is the file itself. A slide of several files is a ZIP."""
    backends = gateway.backends
    if media_type(request) == FORM:
        raise PolystainError(
            "malformed_request", "send the file as the body (curl -X POST -T), not as a form"
        )

    def store(spooled: SpoolFile) -> SlideRecord:
        file = slides.SlideFile.probed(spooled.path, spooled.finish(sha256))
        with slides.storing(backends, file) as slide_id, backends.database.write() as tx:
            return slides.add(tx, caller, slide_id, file, True, backends.settings)

    async with gateway.receiving(caller.project) as spooled:
        await pour(request, spooled.write, backends.settings)
        slide = await gateway.store(caller.project, lambda: store(spooled))
    response.headers["Location"] = f"/v1/slides/{slide.id}"
    return reply(Slide, slide)


@router.get("/slides/{slide_id}")
def get_slide(gateway: GatewayDep, caller: KeyHolder, slide_id: str) -> Slide:
    with gateway.backends.database.read() as tx:
        return reply(Slide, slides.get(tx, caller.project, slide_id))


@router.delete("/slides/{slide_id}", **openapi.DELETED)
def delete_slide(gateway: GatewayDep, caller: KeyHolder, slide_id: str) -> Response:
    """Refused while a job needs the slide. The results of finished jobs stay."""
    with gateway.backends.database.write() as tx:
        slides.remove(tx, caller, slide_id)
    return deleted(gateway.backends, [slides.prefix(slide_id)])


@router.post("/uploads", status_code=201, openapi_extra=openapi.json_body(UploadRequest))
async def create_upload(
    request: Request, response: Response, gateway: GatewayDep, caller: KeyHolder
) -> Upload:
    asked = UploadRequest.parse(await json_body(request))

    def begin() -> Upload:
        sha256, settings = asked.sha256 and asked.sha256.lower(), gateway.backends.settings
        with gateway.backends.database.write() as tx:
            return _view(tx, uploads.begin(tx, caller, asked.bytes, sha256, asked.keep, settings))

    upload = await run_in_threadpool(begin)
    response.headers["Location"] = f"/v1/uploads/{upload.id}"
    return upload


@router.get("/uploads")
def list_uploads(
    gateway: GatewayDep, caller: KeyHolder, cursor: Cursor = None, limit: Limit = 50
) -> Page[Upload]:
    """Those that are not complete, newest first."""
    with gateway.backends.database.read() as tx:
        rows = uploads.unfinished(tx, caller.project, cursor, limit + 1)
        return Page(data=[_view(tx, row) for row in rows[:limit]], next_cursor=next_cursor(rows, limit))


@router.get("/uploads/{upload_id}")
def get_upload(gateway: GatewayDep, caller: KeyHolder, upload_id: str) -> Upload:
    """With the parts that have arrived."""
    with gateway.backends.database.read() as tx:
        return _view(tx, uploads.get(tx, caller.project, upload_id))


@router.put("/uploads/{upload_id}/parts/{number}", openapi_extra=openapi.RAW_BODY)
async def put_part(
    request: Request,
    gateway: GatewayDep,
    caller: KeyHolder,
    upload_id: str,
    number: Annotated[int, Path(ge=1, le=MOST_PARTS)],
    sha256: Checksum = None,
) -> UploadPart:
    """Parts count from 1, and may have any size, come in any order and be sent again."""
    backends = gateway.backends
    upload = await run_in_threadpool(_read_upload, backends, caller, upload_id)
    async with gateway.receiving(caller.project) as part:
        await pour(request, part.write, backends.settings)
        found = await run_in_threadpool(part.finish, sha256)
        await gateway.store(
            caller.project, lambda: uploads.add_part(backends, upload, number, part.path, found)
        )
        return UploadPart(number=number, bytes=part.size_bytes, sha256=found)


@router.post("/uploads/{upload_id}/complete")
async def complete_upload(gateway: GatewayDep, caller: KeyHolder, upload_id: str) -> Slide:
    """Joins and checks the parts. It may be repeated. An upload that is no usable slide is deleted."""
    async with gateway.receiving(caller.project) as spooled:
        return reply(
            Slide,
            await gateway.store(
                caller.project, lambda: _complete(gateway.backends, caller, upload_id, spooled)
            ),
        )


@router.delete("/uploads/{upload_id}", **openapi.DELETED)
def delete_upload(gateway: GatewayDep, caller: KeyHolder, upload_id: str) -> Response:
    """The slide of a complete upload stays."""
    return _remove_upload(gateway.backends, caller, upload_id)


def _view(tx: Transaction, upload: UploadRecord) -> Upload:
    parts = [reply(UploadPart, part) for part in uploads.parts(tx, upload.id)]
    return reply(Upload, upload, parts=parts, part_bytes=max(PART_BYTES, -(-upload.bytes // MOST_PARTS)))


def _read_upload(backends: Backends, caller: Caller, upload_id: str) -> UploadRecord:
    with backends.database.read() as tx:
        return uploads.get(tx, caller.project, upload_id)


def _remove_upload(backends: Backends, caller: Caller, upload_id: str) -> Response:
    with backends.database.write() as tx:
        uploads.remove(tx, caller, upload_id)
    return deleted(backends, [uploads.prefix(upload_id)])


def _complete(backends: Backends, caller: Caller, upload_id: str, spooled: SpoolFile) -> SlideRecord:
    with backends.database.read() as tx:
        upload = uploads.get(tx, caller.project, upload_id)
        if upload.slide_id:
            return slides.get(tx, caller.project, upload.slide_id)
        parts = uploads.all_parts(tx, upload)
    for part in parts:
        uploads.copy_part(backends, upload_id, part, spooled.write)
    sha256 = spooled.finish(upload.sha256)
    try:
        file = slides.SlideFile.probed(spooled.path, sha256)
    except PolystainError as error:
        if not isinstance(error, MachineFault):
            _remove_upload(backends, caller, upload_id)
        raise
    with slides.storing(backends, file) as slide_id, backends.database.write() as tx:
        projects.lock(tx, caller.project)
        if earlier := uploads.get(tx, caller.project, upload_id).slide_id:
            return slides.get(tx, caller.project, earlier)
        slide = slides.add(tx, caller, slide_id, file, upload.keep, backends.settings)
        uploads.finish(tx, upload_id, slide_id)
        return slide
