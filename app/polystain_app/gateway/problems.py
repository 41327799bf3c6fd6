"""Every refusal is `application/problem+json` (RFC 9457) with a stable code."""

import logging
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from polystain_models.errors import PolystainError
from polystain_service import logs

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_SECONDS = {429: 10, 503: 5}

# Any other code is a fault in what was sent: 422.
STATUS = {
    "malformed_request": 400,
    "checksum_mismatch": 400,
    "unauthenticated": 401,
    "url_not_allowed": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "job_not_finished": 409,
    "upload_incomplete": 409,
    "sitting_finished": 409,
    "already_rated": 409,
    "expired": 410,
    "slide_too_large": 413,
    "request_too_large": 413,
    "job_too_large": 413,
    "unsupported_format": 415,
    "range_not_satisfiable": 416,
    "queue_full": 429,
    "too_many_requests": 429,
    "internal": 500,
    "storage_unavailable": 503,
    "not_ready": 503,
}


class Problem(BaseModel):
    title: str
    status: int
    code: str
    detail: str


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
