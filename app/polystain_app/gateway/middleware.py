"""Around every request: an id, a bound on its body, safe headers, one log line and the metrics."""

import asyncio
import logging
import re
import secrets
import time

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from polystain_app.gateway import problems
from polystain_app.gateway.metrics import Metrics
from polystain_models.errors import PolystainError
from polystain_service import logs

log = logging.getLogger(__name__)

MOST_BODY_BYTES = 2**20
SILENCE_SECONDS = 120
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_UNLOGGED = ("/healthz", "/readyz", "/metrics")
_DEFAULT_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def lift_body_limit(request: Request) -> None:
    """For an authenticated route that bounds the body itself."""
    request.scope["polystain.large_body"] = True


class Envelope:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        given = Headers(scope=scope).get("x-request-id", "")
        # A proxy's id is kept only if it looks random: other text could be a name.
        request_id = given if re.fullmatch(r"[0-9a-fA-F-]{16,64}", given) else secrets.token_hex(12)
        started, status = time.monotonic(), 0

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                for name, value in {**_DEFAULT_HEADERS, "X-Request-Id": request_id}.items():
                    headers.setdefault(name, value)
            await send(message)

        with logs.context(request_id=request_id):
            try:
                if "\0" in scope["path"] or b"%00" in scope["query_string"]:
                    refusal = PolystainError("malformed_request", "the URL holds a NUL character")
                    await problems.respond(refusal)(scope, receive, stamped)
                else:
                    await self._app(scope, _bounded(scope, receive), stamped)
            except Exception:
                log.exception("request failed")
                if not status:  # otherwise the server cuts the reply short
                    fault = PolystainError("internal", f"the log has the details under request {request_id}")
                    await problems.respond(fault)(scope, receive, stamped)
            # The route's pattern, never the path or the query: `curl -T` puts a file's name there.
            route = getattr(scope.get("route"), "path", "other")
            method = scope["method"] if scope["method"] in _METHODS else "other"
            seconds = time.monotonic() - started
            self._metrics.observe(method, route, status, seconds)
            if route not in _UNLOGGED or status != 200:
                if re.fullmatch(
                    r"job_[0-9a-f]{32}", job_id := scope.get("path_params", {}).get("job_id", "")
                ):
                    logs.note(job_id=job_id)
                logs.note(method=method, route=route, status=status, seconds=round(seconds, 4))
                log.info("request")


def _bounded(scope: Scope, receive: Receive) -> Receive:
    received_bytes, unread = 0, True

    async def bounded() -> Message:
        nonlocal received_bytes, unread
        try:
            async with asyncio.timeout(SILENCE_SECONDS if unread else None):
                message = await receive()
        except TimeoutError:
            raise PolystainError("request_timeout", f"no byte came for {SILENCE_SECONDS} s") from None
        unread = message.get("more_body", False)
        received_bytes += len(message.get("body", b""))
        if received_bytes > MOST_BODY_BYTES and not scope.get("polystain.large_body"):
            raise PolystainError("request_too_large", "this route takes a body of at most 1 MiB")
        return message

    return bounded
