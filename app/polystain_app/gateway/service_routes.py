"""The models, the audit record, and what operators probe."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from polystain_app.gateway.deps import GatewayDep, KeyHolder
from polystain_app.gateway.views import Cursor, Limit, next_cursor, reply
from polystain_app.replies import AuditEvent, Model, Page, Project
from polystain_models import catalog, choices
from polystain_models.errors import Outage, PolystainError
from polystain_service.accounts import audit, projects

log = logging.getLogger(__name__)
router = APIRouter()

CHECK_SECONDS = 4


class Health(BaseModel):
    status: str = Field(default="ok", description="Always `ok`; otherwise the reply is a 503.")
    checked: list[str] = Field(default_factory=list, description="What was found to work.")


@router.get("/v1/models", tags=["models"])
def list_models(_caller: KeyHolder) -> Page[Model]:
    """By name, and then from the oldest version to the newest."""
    bundles, default = catalog.offered(), None
    with suppress(PolystainError):
        default = catalog.by_name(None).sha256
    return Page(
        data=[
            Model(
                **bundle.manifest.model_dump(),
                sha256=bundle.sha256,
                default=bundle.sha256 == default,
                card=bundle.card,
            )
            for bundle in bundles
        ]
    )


@router.get("/v1/project", tags=["operations"])
def get_project(caller: KeyHolder) -> Project:
    """The project that the key belongs to."""
    return Project(name=caller.project)


@router.get("/v1/audit", tags=["operations"])
def list_audit_events(
    gateway: GatewayDep,
    caller: KeyHolder,
    subject: str | None = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Page[AuditEvent]:
    """Who created, downloaded, canceled and deleted what, and how the models were changed; newest first."""
    with gateway.backends.database.write() as tx:
        projects.lock(tx, caller.project)
        audit.take_in(tx, caller.project, choices.changes())
    with gateway.backends.database.read() as tx:
        rows = audit.page(tx, caller.project, subject, cursor, limit + 1)
    return Page(data=[reply(AuditEvent, row) for row in rows[:limit]], next_cursor=next_cursor(rows, limit))


@router.get("/healthz", tags=["operations"])
async def health() -> Health:
    """The process answers."""
    return Health()


@router.get("/readyz", tags=["operations"])
async def readiness(request: Request, gateway: GatewayDep) -> Health:
    """The database answers, the storage lets the service write, read and delete, and an embedded worker is well."""
    state = request.app.state
    if (
        getattr(state, "checking", None) is None or state.checking.done()
    ):  # callers share a check that is under way
        state.checking = asyncio.create_task(_faults(gateway.checks))
    if faults := await asyncio.shield(state.checking):
        raise Outage("not_ready", "; ".join(faults))
    return Health(checked=list(gateway.checks))


async def _faults(checks: dict[str, Callable[[], None]]) -> list[str]:
    running = [asyncio.wait_for(asyncio.to_thread(check), CHECK_SECONDS) for check in checks.values()]
    results = await asyncio.gather(*running, return_exceptions=True)
    faults = [
        f"{name}: {error.detail if isinstance(error, PolystainError) else 'it does not answer'}"
        for name, error in zip(checks, results, strict=True)
        if error
    ]
    if faults:
        log.warning("not ready: %s", "; ".join(faults))
    return faults


@router.get(
    "/metrics", tags=["operations"], response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
def metrics(request: Request) -> Response:
    return Response(request.app.state.metrics.render(), media_type=CONTENT_TYPE_LATEST)
