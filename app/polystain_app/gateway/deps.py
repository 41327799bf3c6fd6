"""What routes depend on: the gateway's parts, and who is calling.

Routes with a body read it themselves, because FastAPI would read a declared body before authenticating.
"""

import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

import anyio
from fastapi import Depends, Header, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic_core import from_json

from polystain.slides.probe import MAX_HELPERS
from polystain_app.gateway.spool import Spool, SpoolFile
from polystain_app.gateway.turnstile import Turnstile
from polystain_models.errors import PolystainError
from polystain_service import logs
from polystain_service.accounts import links, projects
from polystain_service.accounts.projects import Caller
from polystain_service.store.backends import Backends

MOST_UPLOADS, MOST_DOWNLOADS, STORED_AT_ONCE = 128, 64, 8


@dataclass(frozen=True)
class Gateway:
    backends: Backends
    links: links.Links
    spool: Spool
    announce_work: Callable[[], None]
    checks: dict[str, Callable[[], None]]
    """What must answer for the gateway to be ready."""
    stopping: threading.Event
    uploading: Turnstile = field(default_factory=lambda: Turnstile("uploads", MOST_UPLOADS))
    downloading: Turnstile = field(default_factory=lambda: Turnstile("downloads", MOST_DOWNLOADS))
    _storing: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(STORED_AT_ONCE))
    _storing_for: dict[str, anyio.Semaphore] = field(default_factory=dict)

    async def store[T](self, project: str, work: Callable[[], T]) -> T:
        """Run slow work on a slide in threads of its own, so that polls never queue behind it. One project never
        has all the processes that check slides."""
        async with self._storing_for.setdefault(project, anyio.Semaphore(MAX_HELPERS - 1)):
            return await anyio.to_thread.run_sync(work, limiter=self._storing)

    @asynccontextmanager
    async def receiving(self, project: str) -> AsyncIterator[SpoolFile]:
        with self.uploading.passed(project):
            async with self.spool.file() as file:
                yield file


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


GatewayDep = Annotated[Gateway, Depends(_gateway)]
Bearer = Annotated[
    HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False, scheme_name="ApiKey"))
]


def key_holder(gateway: GatewayDep, bearer: Bearer) -> Caller:
    if bearer is None:
        raise PolystainError("unauthenticated", "send the API key as `Authorization: Bearer KEY`")
    with gateway.backends.database.read() as tx:
        caller = projects.authenticate(tx, bearer.credentials, gateway.backends.settings)
    logs.note(project=caller.project, actor=caller.actor)
    return caller


def key_or_link_holder(gateway: Gateway, bearer: Bearer, token: str | None, subject: str) -> Caller:
    """An API key, or a signed link to `subject`. A key is never taken from the query, which proxies log."""
    link = bearer.credentials if bearer else token
    if not (link and link.startswith(links.PREFIX)):
        return key_holder(gateway, bearer)
    caller = gateway.links.caller(link, subject, time.time())
    logs.note(project=caller.project, actor=caller.actor)
    return caller


def _job_reader(
    gateway: GatewayDep,
    bearer: Bearer,
    job_id: str,
    token: Annotated[str | None, Query(description="The token of the job's `viewer_url`.")] = None,
) -> Caller:
    return key_or_link_holder(gateway, bearer, token, job_id)


IdempotencyKey = Annotated[
    str | None,
    Header(
        max_length=1024,
        description="Any text that is yours for this one request, so that it can safely be sent again.",
    ),
]
KeyHolder = Annotated[Caller, Depends(key_holder)]
JobReader = Annotated[Caller, Depends(_job_reader)]


async def json_body(request: Request) -> Any:
    try:
        return from_json(await request.body(), allow_inf_nan=False)
    except ValueError as error:
        raise PolystainError("malformed_request", f"the body is not JSON: {error}") from None
