"""From the service's records to the API's replies."""

from collections.abc import Sequence
from typing import Annotated
from urllib.parse import quote

from fastapi import Query, Request
from pydantic import BaseModel

from polystain_app.gateway.deps import Gateway
from polystain_app.replies import Job, Webhook
from polystain_service.accounts import links
from polystain_service.accounts.projects import Caller
from polystain_service.jobs import progress
from polystain_service.outbound import webhooks
from polystain_service.store.database import Transaction
from polystain_service.store.records import AuditRecord, JobRecord, UploadRecord

Limit = Annotated[int, Query(ge=1, le=200)]
Cursor = Annotated[str | None, Query(description="`next_cursor` of the page before.")]


def next_cursor(rows: Sequence[JobRecord | UploadRecord | AuditRecord], limit: int) -> str | None:
    """`rows` were fetched with one more than the limit."""
    return rows[limit - 1].id if len(rows) > limit else None


def reply[Reply: BaseModel](kind: type[Reply], row: object, **more: object) -> Reply:
    return kind.model_validate(vars(row) | more)


def base_url(gateway: Gateway, request: Request) -> str:
    return (gateway.backends.settings.public_url or str(request.base_url)).rstrip("/")


def job_views(
    tx: Transaction, rows: Sequence[JobRecord], gateway: Gateway, caller: Caller, base: str
) -> list[Job]:
    places = (
        progress.queue_positions(tx, caller.project) if any(row.status == "queued" for row in rows) else {}
    )
    events = webhooks.latest(tx, rows)
    views = []
    for row in rows:
        done, event = progress.of(tx, row), events.get(row.id)
        webhook = (
            reply(Webhook, event, event=f"job.{row.status}", next_attempt_at=event.due_at) if event else None
        )
        files = row.report["files"] if row.report else []
        # A link's holder gets no fresh link, or it would never expire.
        link = None if caller.actor == links.ACTOR else gateway.links.viewer_path(row.project, row.id, tx.now)
        views.append(
            reply(
                Job,
                row,
                progress=round(done.share, 4),
                eta_seconds=done.eta_seconds and round(done.eta_seconds, 1),
                queue_position=places.get(row.id),
                stains=row.options["stains"],
                files=[{**f, "url": f"{base}/v1/jobs/{row.id}/files/{quote(f['name'])}"} for f in files],
                error=row.error_code and {"code": row.error_code, "detail": row.error_detail},
                webhook=webhook or (Webhook() if row.webhook_url else None),
                viewer_url=link and base + link,
            )
        )
    return views
