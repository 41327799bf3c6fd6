"""The models, the audit record, and what operators probe."""

import asyncio
import logging

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from polystain_app.gateway.deps import GatewayDep, KeyHolder
from polystain_app.gateway.views import Cursor, Limit, next_cursor, reply
from polystain_app.replies import AuditEvent, Model, Page
from polystain_models import catalog
from polystain_models.errors import PolystainError
from polystain_service.accounts import audit

log = logging.getLogger(__name__)
router = APIRouter()

CHECK_SECONDS = 4


class Health(BaseModel):
    status: str = "ok"
    checked: list[str] = Field(default_factory=list)


@router.get("/v1/models", tags=["models"])
def list_models(_caller: KeyHolder) -> Page[Model]:
    """By name, and then from the oldest version to the newest."""
    bundles = catalog.installed()
    newest = {bundle.manifest.name.casefold(): bundle for bundle in bundles}
    default = newest.get(catalog.DEFAULT_MODEL)
    return Page(
        data=[
            Model(
                **bundle.manifest.model_dump(),
                sha256=bundle.sha256,
                default=bundle is default,
                card=bundle.card,
            )
            for bundle in bundles
        ]
    )


@router.get("/v1/audit", tags=["operations"])
def list_audit_events(
    gateway: GatewayDep,
    caller: KeyHolder,
    subject: str | None = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Page[AuditEvent]:
    """Who created, downloaded, canceled and deleted what, newest first. `subject` is a job's or a slide's id."""
    with gateway.backends.database.read() as tx:
        rows = audit.page(tx, caller.project, subject, cursor, limit + 1)
    return Page(data=[reply(AuditEvent, row) for row in rows[:limit]], next_cursor=next_cursor(rows, limit))


@router.get("/healthz", tags=["operations"])
async def health() -> Health:
    """The process answers."""
    return Health()


@router.get("/readyz", tags=["operations"])
async def readiness(gateway: GatewayDep) -> Health:
    """The database, the storage, and the broker or the embedded worker answer."""
    checks = [asyncio.wait_for(asyncio.to_thread(check), CHECK_SECONDS) for check in gateway.checks.values()]
    results = await asyncio.gather(*checks, return_exceptions=True)
    failed = {name: error for name, error in zip(gateway.checks, results, strict=True) if error}
    for name, error in failed.items():
        log.warning("the %s is not ready", name, exc_info=error)
    if failed:
        raise PolystainError("not_ready", f"not answering: {', '.join(failed)}")
    return Health(checked=list(gateway.checks))


@router.get(
    "/metrics", tags=["operations"], response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
def metrics(request: Request) -> Response:
    return Response(request.app.state.metrics.render(), media_type=CONTENT_TYPE_LATEST)
