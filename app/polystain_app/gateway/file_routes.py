"""Downloading a job's files, whole or by range (RFC 9110)."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import PurePath

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from polystain.report import REPORT_FILE
from polystain_app.gateway import openapi, problems
from polystain_app.gateway.deps import GatewayDep, JobReader
from polystain_app.gateway.results import result_of, stored
from polystain_models.errors import PolystainError
from polystain_service.accounts import audit
from polystain_service.jobs import jobs
from polystain_service.store.records import JobRecord

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

MEDIA_TYPES = {
    ".tif": "image/tiff",
    ".png": "image/png",
    ".dcm": "application/dicom",
    ".json": "application/json",
    ".geojson": "application/geo+json",
}


@dataclass(frozen=True)
class ResultFile:
    key: str
    size_bytes: int
    sha256: str


def result_file(job: JobRecord, name: str) -> ResultFile:
    result = result_of(job)
    if name == REPORT_FILE and job.report_bytes and job.report_sha256:
        return ResultFile(result.prefix + name, job.report_bytes, job.report_sha256)
    for file in result.report.files:
        if file.name == name:
            return ResultFile(result.prefix + name, file.bytes, file.sha256)
    raise PolystainError(
        "not_found", "the job has no such file; its `files` lists them, and its report says why"
    )


def byte_range(header: str, size_bytes: int) -> range | None:
    """None means the whole file: a server may ignore a Range that is malformed or has several parts."""
    found = re.fullmatch(r"bytes=([0-9]{0,19})-([0-9]{0,19})", header.strip(), re.IGNORECASE)
    if not found or not any(found.groups()):
        return None
    first, last = found.groups()
    if not first:
        return range(max(0, size_bytes - int(last)), size_bytes)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(size_bytes, int(last) + 1) if last else size_bytes)


@router.head("/{job_id}/files/{name}", response_class=Response, operation_id="describe_file")
@router.get("/{job_id}/files/{name}", response_class=Response, responses=openapi.FILE_REPLIES)
def download_file(
    request: Request, gateway: GatewayDep, caller: JobReader, job_id: str, name: str
) -> Response:
    """One of the job's `files`, or `report.json`. The ETag is the file's SHA-256."""
    backends = gateway.backends
    with backends.database.read() as tx:
        file = result_file(jobs.get(tx, caller.project, job_id), name)
    etag = f'"{file.sha256}"'
    headers = {"ETag": etag, "Accept-Ranges": "bytes", "Cache-Control": "private, no-cache"}
    known = request.headers.get("if-none-match", "")
    if etag in known or known == "*":
        return Response(status_code=304, headers=headers)

    asked = request.headers.get("range", "") if request.headers.get("if-range", etag) == etag else ""
    span, status = byte_range(asked, file.size_bytes), 206
    if span is None:
        span, status = range(file.size_bytes), 200
    elif not span:
        refusal = PolystainError("range_not_satisfiable", f"the file has {file.size_bytes} bytes")
        return problems.respond(refusal, {"Content-Range": f"bytes */{file.size_bytes}"})
    else:
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{file.size_bytes}"
    headers["Content-Length"] = str(len(span))
    headers["Content-Type"] = MEDIA_TYPES.get(PurePath(name).suffix, "application/octet-stream")
    headers["Content-Disposition"] = f'attachment; filename="{name}"'  # a result's name is plain ASCII
    if request.method == "HEAD":
        return Response(status_code=status, headers=headers)

    with ExitStack() as turn:
        turn.enter_context(gateway.downloading.passed(caller.project))
        with backends.database.write() as tx:
            jobs.get(tx, caller.project, job_id)
            audit.record(tx, caller, "download", job_id, name)
        with stored():
            download = _Download(backends.storage.read(file.key, span.start, span.stop), status, headers)
        download.turn = turn.pop_all()
    return download


class _Download(StreamingResponse):
    turn: ExitStack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.turn:
            await super().__call__(scope, receive, send)
