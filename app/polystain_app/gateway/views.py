"""What the API returns."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Generic, Literal, Self, TypeVar
from urllib.parse import quote

from fastapi import Query, Request
from pydantic import BaseModel, BeforeValidator, Field

from polystain.options import StainOptions
from polystain.report import FileReport, Report
from polystain.slides.info import SlideInfo
from polystain_app.browser import links
from polystain_app.gateway.deps import Gateway
from polystain_worker import progress, webhooks
from polystain_worker.database import Row, Transaction
from polystain_worker.jobs import Status
from polystain_worker.projects import Caller

T = TypeVar("T")

Time = Annotated[
    datetime, BeforeValidator(lambda at: datetime.fromtimestamp(at, UTC) if isinstance(at, float) else at)
]
Limit = Annotated[int, Query(ge=1, le=200)]
Cursor = Annotated[str | None, Query(description="`next_cursor` of the page before.")]


class Page(BaseModel, Generic[T]):
    data: list[T]
    next_cursor: str | None = None


def next_cursor(rows: Sequence[Row], limit: int) -> str | None:
    """`rows` were fetched with one more than the limit."""
    return rows[limit - 1].id if len(rows) > limit else None


class FromRow(BaseModel):
    @classmethod
    def of(cls, row: Row, **more: object) -> Self:
        return cls.model_validate(row._asdict() | more)


class Slide(FromRow):
    id: str
    bytes: int
    sha256: str
    info: SlideInfo
    created_at: Time
    expires_at: Time


class UploadPart(FromRow):
    number: int
    bytes: int
    sha256: str


class Upload(FromRow):
    id: str
    bytes: int
    sha256: str | None
    part_bytes: int = Field(description="The suggested size of a part.")
    parts: list[UploadPart]
    slide_id: str | None = Field(description="Set once the upload is complete.")
    created_at: Time
    expires_at: Time | None


class AuditEvent(FromRow):
    id: str
    at: Time
    actor: str
    action: str
    subject: str
    file: str | None


class JobFile(FileReport):
    url: str


class JobError(BaseModel):
    code: str
    detail: str


class Webhook(FromRow):
    event: str | None = Field(default=None, description="The event of the job's present status.")
    state: Literal["pending", "delivered", "failed"] = "pending"
    attempts: int = 0
    last_result: str | None = None
    next_attempt_at: Time | None = None


class Job(FromRow):
    id: str
    status: Status
    stage: Literal["queued", "fetching", "checking", "staining", "assembling", "finished"]
    progress: float = Field(ge=0, le=1)
    eta_seconds: float | None
    queue_position: int | None = Field(description="While queued; 1 is next.")
    slide_id: str | None
    model: str
    stains: list[str]
    options: StainOptions
    priority: int
    metadata: dict[str, str]
    report: Report | None
    files: list[JobFile]
    error: JobError | None
    webhook: Webhook | None
    viewer_url: str | None
    created_at: Time
    updated_at: Time
    finished_at: Time | None
    expires_at: Time | None


def base_url(gateway: Gateway, request: Request) -> str:
    return (gateway.backends.settings.public_url or str(request.base_url)).rstrip("/")


def job_views(tx: Transaction, rows: Sequence[Row], gateway: Gateway, caller: Caller, base: str) -> list[Job]:
    places = progress.queue_positions(tx) if any(row.status == "queued" for row in rows) else {}
    events = webhooks.latest(tx, rows)
    views = []
    for row in rows:
        done, event = progress.of(tx, row), events.get(row.id)
        webhook = (
            Webhook.of(event, event=f"job.{row.status}", next_attempt_at=event.due_at) if event else None
        )
        files = row.report["files"] if row.report else []
        # A link's holder gets no fresh link, or it would never expire.
        link = None if caller.actor == links.ACTOR else gateway.links.viewer_path(row.project, row.id, tx.now)
        views.append(
            Job.of(
                row,
                progress=round(done.share, 4),
                eta_seconds=done.eta_seconds and round(done.eta_seconds, 1),
                queue_position=places.get(row.id),
                stains=row.options["stains"],
                files=[{**f, "url": f"{base}/v1/jobs/{row.id}/files/{quote(f['name'])}"} for f in files],
                error=row.error_code and JobError(code=row.error_code, detail=row.error_detail),
                webhook=webhook or (Webhook() if row.webhook_url else None),
                viewer_url=link and base + link,
            )
        )
    return views
