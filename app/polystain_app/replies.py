"""What the HTTP API returns. The gateway makes these records, and the client reads them."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from polystain.options import StainOptions
from polystain.report import FileReport, Report
from polystain.slides.info import SlideInfo
from polystain_models.manifest import StainKind
from polystain_models.schema import Written

Time = Annotated[
    datetime, BeforeValidator(lambda at: datetime.fromtimestamp(at, UTC) if isinstance(at, float) else at)
]


class Page[T](Written):
    data: list[T]
    """This page's items."""
    next_cursor: str | None = None
    """Give it as `cursor` to get the next page. Null on the last."""


class Project(Written):
    name: str
    """Its keys see only its own slides, jobs and studies."""


class ModelStain(Written):
    name: str
    """What to ask for in a job's `stains`."""
    kind: StainKind
    """An antibody's stain is drawn as DAB, and has a positive area."""


class Model(Written):
    name: str
    """What to give as a job's `model`, alone or as NAME@VERSION."""
    version: str
    """A name and version never change their content."""
    sha256: str
    """Identifies every weight and threshold."""
    default: bool
    """Whether a job that names no model gets this one."""
    trained: bool
    """False for random weights, whose pictures mean nothing."""
    architecture: str
    """Of its networks."""
    mpp: float
    """The µm/px of its results."""
    stains: list[ModelStain]
    """What it can make."""
    card: str
    """What it learned from, how well it does and what it can't do, in Markdown."""


class Slide(Written):
    id: str
    """Give it as a job's `slide_id`."""
    bytes: int
    """The file's size."""
    sha256: str
    """Of the whole file."""
    info: SlideInfo
    """What was read from its header; of the first scene, if it has several."""
    created_at: Time
    """When it was stored."""
    expires_at: Time
    """When it is deleted, unless a job needs it."""


class UploadPart(Written):
    number: int
    """Its place in the file, from 1."""
    bytes: int
    """Its size."""
    sha256: str
    """Of what arrived."""


class Upload(Written):
    id: str
    """Names it in the routes for its parts."""
    bytes: int
    """The whole file's size, as declared."""
    sha256: str | None
    """The whole file's, if it was declared."""
    part_bytes: int
    """The suggested size of a part."""
    parts: list[UploadPart]
    """Those that have arrived."""
    slide_id: str | None
    """Set once the upload is complete."""
    created_at: Time
    """When it was begun."""
    expires_at: Time | None
    """When it is deleted if no further part comes. Null once it is complete."""


class AuditEvent(Written):
    id: str
    """Sorts by time."""
    at: Time
    """When it happened."""
    actor: str
    """A key's id, `link` for a viewer link, `operator` or `retention`."""
    action: str
    """What was done, such as `create`, `download` or `delete`."""
    subject: str
    """The id of the job, slide, upload or study, or the model's name."""
    file: str | None
    """The file that was downloaded, or the metadata that was corrected."""


class JobFile(FileReport):
    url: str
    """Where to download it, with the key."""


class JobError(Written):
    code: str
    """Stable, for programs."""
    detail: str
    """What is wrong and what to do, for people."""


class Webhook(Written):
    event: str | None = None
    """The event of the job's present status."""
    state: Literal["pending", "delivered", "failed"] = "pending"
    """Of that event."""
    attempts: int = 0
    """How often it has been sent."""
    last_result: str | None = None
    """The receiver's last status, or why it could not be reached."""
    next_attempt_at: Time | None = None
    """When it is sent again."""


class Job(Written):
    id: str
    """Sorts by time of creation."""
    status: Literal["queued", "running", "succeeded", "failed", "canceled"]
    """The last three are final. A job that succeeded may still have withheld some of its stains."""
    stage: Literal["queued", "fetching", "checking", "staining", "assembling", "finished"]
    """What is being done."""
    progress: float = Field(ge=0, le=1)
    """The share that is done."""
    eta_seconds: float | None
    """The time that is left, once a speed has been measured."""
    queue_position: int | None
    """While queued, its place among the project's jobs; 1 is next."""
    slide_id: str | None
    """Its slide, which further jobs may use. Null until a `source_url` has been fetched."""
    model: str
    """NAME@VERSION, fixed when the job was accepted."""
    stains: list[str]
    """As the model spells them."""
    options: StainOptions
    """What was asked for, with the defaults filled in."""
    priority: int
    """Among the project's own jobs, higher goes first."""
    metadata: dict[str, str]
    """The caller's own labels, such as `accession`. They reach no log or result file."""
    report: Report | None
    """Verdicts and provenance, once the job has succeeded or was refused by QC."""
    files: list[JobFile]
    """The results."""
    error: JobError | None
    """Why the job failed."""
    webhook: Webhook | None
    """How its last event fared, if it has a `webhook_url`."""
    viewer_url: str | None
    """Opens the job in a browser without a key, until the link expires."""
    created_at: Time
    """When it was accepted."""
    updated_at: Time
    """When its status, stage or metadata last changed."""
    finished_at: Time | None
    """When it got its final status."""
    expires_at: Time | None
    """When it is deleted with its results."""
