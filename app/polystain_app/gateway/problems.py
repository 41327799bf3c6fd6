"""Every refusal is `application/problem+json` (RFC 9457) with a stable code."""

import logging
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from polystain_models.errors import PolystainError
from polystain_models.schema import Written
from polystain_service import logs

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_SECONDS = {429: 10, 503: 5}

CODES = {
    "malformed_request": (400, "The request is not valid HTTP, JSON or form data."),
    "checksum_mismatch": (400, "What arrived is not what was announced. Send it again."),
    "unauthenticated": (401, "No key or link, or one that is revoked or expired."),
    "url_not_allowed": (403, "The operator has not listed that source or webhook address."),
    "not_found": (404, "There is no such thing in this project."),
    "method_not_allowed": (405, "The route has no such method."),
    "request_timeout": (408, "The body stopped coming."),
    "job_not_finished": (409, "The results are not there yet."),
    "upload_incomplete": (409, "Parts of the upload are missing."),
    "sitting_finished": (409, "Ratings can't be changed once their sources are revealed."),
    "already_rated": (409, "The case was rated elsewhere meanwhile."),
    "expired": (410, "It was kept for the retention period, and has been deleted."),
    "slide_too_large": (413, "The slide is past a limit on bytes or pixels."),
    "request_too_large": (413, "A JSON body is over 1 MiB."),
    "job_too_large": (413, "The job would be more work than the limit."),
    "unsupported_format": (415, "The file is no slide that can be read."),
    "range_not_satisfiable": (416, "The range lies outside the file."),
    "invalid_field": (422, "A field is unknown or out of range; the detail names it."),
    "unknown_stain": (422, "The model has no such stain; the detail lists its own."),
    "unknown_model": (422, "No such model is installed, or it is retired."),
    "mpp_missing": (422, "The file states no µm/px. Give `mpp`."),
    "mpp_out_of_range": (422, "The µm/px is too coarse or too fine to stain."),
    "scene_ambiguous": (422, "The file holds several scenes. Give `scene`."),
    "not_brightfield": (422, "The slide is fluorescence, or grey."),
    "slide_corrupt": (422, "The file is cut off or damaged."),
    "idempotency_key_reused": (422, "The same key came with another request."),
    "queue_full": (429, "The project has too many queued jobs."),
    "too_many_requests": (429, "The project has too many uploads or downloads under way."),
    "internal": (500, "A fault in Polystain; its log has it under the request's or job's id."),
    "storage_unavailable": (503, "The storage is down, full or refusing."),
    "not_ready": (503, "The database is down, or the gateway is at its limit."),
}
JOB_CODES = {
    "no_tissue": "The slide or the region is only glass.",
    "qc_rejected": "Every stain was withheld. The report says why, and the input's maps are there.",
    "source_unreachable": "`source_url` could not be downloaded.",
    "worker_lost": "The job stopped or hung its worker three times.",
    "worker_disk_full": "No worker has room for it.",
    "model_unavailable": "No worker has the job's model.",
}
STATUS = {code: status for code, (status, _) in CODES.items()}


class Problem(Written):
    title: str
    """The status's usual name."""
    status: int
    """The reply's HTTP status."""
    code: str
    """Stable, for programs."""
    detail: str
    """What is wrong and what to do, for people."""


def respond(error: PolystainError, headers: dict[str, str] | None = None) -> Response:
    status = STATUS.get(error.code, 422)
    logs.note(code=error.code)
    headers = dict(headers or {})
    if status in RETRY_AFTER_SECONDS:
        headers["Retry-After"] = str(RETRY_AFTER_SECONDS[status])
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    problem = Problem(title=HTTPStatus(status).phrase, status=status, code=error.code, detail=error.detail)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)


def install(app: FastAPI) -> None:
    for kind in (PolystainError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _handle)


async def _handle(_request: Request, error: Exception) -> Response:
    if isinstance(error, PolystainError):
        return respond(error)
    if isinstance(error, RequestValidationError):
        faults = [f"{'.'.join(map(str, e['loc'][1:] or e['loc']))}: {e['msg']}" for e in error.errors()]
        return respond(PolystainError("invalid_field", "; ".join(faults)))
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, PolystainError):  # FastAPI wraps what is raised while it reads a body
            return respond(error.__cause__)
        code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "malformed_request")
        detail = f"{error.detail}; /docs lists the routes"
        return respond(PolystainError(code, detail), dict(error.headers or {}))
    return respond(PolystainError("malformed_request", "the connection closed before the body ended"))
