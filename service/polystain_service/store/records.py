"""The tables' rows, with their types. tables.py says what each column means."""

from dataclasses import dataclass
from typing import Any, Literal

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
TaskKind = Literal["fetch", "plan", "part", "assemble"]


@dataclass(frozen=True)
class JobRecord:
    id: str
    project: str
    status: Status
    stage: str
    priority: int
    slide_id: str | None
    source_url: str | None
    model: str
    model_sha256: str
    options: dict[str, Any]
    metadata: dict[str, str]
    webhook_url: str | None
    idempotency_sha256: str | None
    request_sha256: str
    progress: float
    report: dict[str, Any] | None
    report_bytes: int | None
    report_sha256: str | None
    results: str | None
    error_code: str | None
    error_detail: str | None
    created_at: float
    updated_at: float
    finished_at: float | None
    expires_at: float | None


@dataclass(frozen=True)
class TaskRecord:
    job_id: str
    kind: TaskKind
    number: int
    state: Literal["queued", "running", "done"]
    work: float
    share: float
    seconds: float
    attempt: int
    failures: int
    worker: str | None
    due_at: float
    sha256: str | None


@dataclass(frozen=True)
class WorkerRecord:
    name: str
    models: list[str]
    fault_code: str | None
    fault_detail: str | None
    seen_at: float


@dataclass(frozen=True)
class DeclineRecord:
    job_id: str
    worker: str
    times: int
    fault_code: str
    fault_detail: str
    until: float


@dataclass(frozen=True)
class SlideRecord:
    id: str
    project: str
    sha256: str
    bytes: int
    info: dict[str, Any]
    keep: bool
    created_at: float
    expires_at: float


@dataclass(frozen=True)
class UploadRecord:
    id: str
    project: str
    bytes: int
    sha256: str | None
    keep: bool
    slide_id: str | None
    created_at: float
    expires_at: float | None


@dataclass(frozen=True)
class UploadPartRecord:
    upload_id: str
    number: int
    bytes: int
    sha256: str


@dataclass(frozen=True)
class WebhookRecord:
    id: str
    job_id: str
    project: str
    url: str
    receiver: str
    job_status: Status
    state: Literal["pending", "delivered", "failed"]
    attempts: int
    last_result: str | None
    created_at: float
    due_at: float | None


@dataclass(frozen=True)
class KeyRecord:
    id: str
    project: str
    sha256: str
    created_at: float
    revoked_at: float | None


@dataclass(frozen=True)
class AuditRecord:
    id: str
    at: float
    project: str
    actor: str
    action: str
    subject: str
    file: str | None


@dataclass(frozen=True)
class NoteRecord:
    id: str
    job_id: str
    note: dict[str, Any]
    idempotency_sha256: str | None
    created_at: float


@dataclass(frozen=True)
class StudyRecord:
    id: str
    project: str
    name: str
    stain: str
    sources: list[str]
    patches: list[str]
    side_by_side: bool
    used_at: float | None
    created_at: float


@dataclass(frozen=True)
class SittingRecord:
    id: str
    study_id: str
    rater: str
    orders: list[list[int]]
    cases: list[int] | None
    created_at: float
    finished_at: float | None


@dataclass(frozen=True)
class RatingRecord:
    sitting_id: str
    case_number: int
    source: int
    score: int
    comment: str
