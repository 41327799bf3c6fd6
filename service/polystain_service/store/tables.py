"""The database's tables. Times are seconds since 1970, by the database's clock. A change needs a migration."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    true,
)

schema = MetaData()

UNFINISHED = ("queued", "running")

projects = Table(
    "projects",
    schema,
    Column("name", Text, primary_key=True),
    Column("webhook_secret", Text, nullable=False),
    Column("source_allow", Text, nullable=False),
)

api_keys = Table(
    "api_keys",
    schema,
    Column("id", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("sha256", Text, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

secrets = Table(
    "secrets",
    schema,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

slides = Table(
    "slides",
    schema,
    Column("id", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("info", JSON, nullable=False),
    Column("keep", Boolean, nullable=False),  # False: deleted with its last job
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

uploads = Table(
    "uploads",
    schema,
    Column("id", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("sha256", Text, index=True),
    Column("keep", Boolean, nullable=False),
    Column("slide_id", Text, ForeignKey("slides.id", ondelete="CASCADE"), index=True),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, index=True),  # none once complete: the row then goes with its slide
)

upload_parts = Table(
    "upload_parts",
    schema,
    Column("upload_id", Text, ForeignKey("uploads.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("bytes", BigInteger, nullable=False),
    Column("sha256", Text, nullable=False),
)

jobs = Table(
    "jobs",
    schema,
    Column("id", Text, primary_key=True),  # sorts by time of creation
    Column("project", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("stage", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("slide_id", Text),
    Column("source_url", Text),  # cleared once fetched: it can hold a name or a signature
    Column("model", Text, nullable=False),
    Column("model_sha256", Text, nullable=False),
    Column("options", JSON, nullable=False),
    Column("metadata", JSON, nullable=False),
    Column("webhook_url", Text),
    Column("idempotency_sha256", Text),
    Column("request_sha256", Text, nullable=False),
    Column("progress", Double, nullable=False),  # as it stood when the job ended
    Column("report", JSON(none_as_null=True)),
    Column("report_bytes", Integer),
    Column("report_sha256", Text),
    Column("results", Text),  # the storage prefix of the attempt that finished
    Column("error_code", Text),
    Column("error_detail", Text),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("finished_at", Double),
    Column("expires_at", Double, index=True),
    Index("jobs_by_age", "project", "id", "updated_at", "status", "expires_at"),
    Index("jobs_by_status", "status", "project", "id"),
    Index("jobs_by_update", "project", "updated_at", "id"),
    Index("jobs_by_slide", "slide_id", "project", "id"),
    Index("jobs_by_model", "project", "model", "id"),
    Index("jobs_by_idempotency", "idempotency_sha256", "project", unique=True),
)

Index(
    "jobs_in_turn",
    *(jobs.c.project, jobs.c.priority.desc(), jobs.c.id),
    sqlite_where=jobs.c.finished_at.is_(None),
    postgresql_where=jobs.c.finished_at.is_(None),
)

# When each project last had a task taken. The one that has waited longest is next.
turns = Table(
    "turns", schema, Column("project", Text, primary_key=True), Column("at", Double, nullable=False)
)

# Each worker process says here, every few seconds, how it is.
workers = Table(
    "workers",
    schema,
    Column("name", Text, primary_key=True),
    Column("models", JSON, nullable=False),  # the hashes of the bundles that it has whole
    Column("fault_code", Text),  # of what keeps it from all work
    Column("fault_detail", Text),
    Column("seen_at", Double, nullable=False),
)

# A job that a worker in good health could not do, such as one that is too large for its disk.
declines = Table(
    "declines",
    schema,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("worker", Text, primary_key=True),
    Column("times", Integer, nullable=False),
    Column("fault_code", Text, nullable=False),
    Column("fault_detail", Text, nullable=False),
    Column("until", Double, nullable=False),  # it leaves the job to others until then
)

# A job's metadata and stains once more, in a form that both databases can index.
labels = Table(
    "labels",
    schema,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Index("labels_by_value", "project", "name", "value", "job_id"),
)

plans = Table(
    "plans",
    schema,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("plan", Text, nullable=False),
)

# The steps of unfinished jobs. A job's rows go when it ends.
tasks = Table(
    "tasks",
    schema,
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("state", Text, nullable=False),
    Column("work", Double, nullable=False),
    Column("share", Double, nullable=False, default=0),
    Column("seconds", Double, nullable=False, default=0),
    Column("attempt", Integer, nullable=False, default=0),  # fences out a worker that has lost the task
    Column("failures", Integer, nullable=False, default=0),
    Column("worker", Text),
    Column("due_at", Double, nullable=False),  # queued: not before; running: the end of the lease
    Column("sha256", Text),  # of a finished part's file
    Index("tasks_by_state", "state", "job_id", "due_at"),
)

# The outbox. It has no foreign key, so that a deleted job's last event is still delivered.
webhooks = Table(
    "webhooks",
    schema,
    Column("id", Text, primary_key=True),
    Column("job_id", Text, nullable=False, index=True),
    Column("project", Text, nullable=False),
    Column("url", Text, nullable=False),
    Column("receiver", Text, nullable=False, server_default=""),  # the URL's host and port
    Column("job_status", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempts", Integer, nullable=False, default=0),
    Column("last_result", Text),
    Column("created_at", Double, nullable=False),
    Column("due_at", Double, index=True),
)

garbage = Table(
    "garbage",
    schema,
    Column("prefix", Text, primary_key=True),
    Column("state", Text, nullable=False),
    Column("due_at", Double, nullable=False, index=True),
)

audit = Table(
    "audit",
    schema,
    Column("id", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("project", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False, index=True),
    Column("file", Text),
    Index("audit_by_age", "project", "id"),
)

notes = Table(
    "notes",
    schema,
    Column("id", Text, primary_key=True),
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("note", JSON, nullable=False),
    Column("idempotency_sha256", Text),
    Column("created_at", Double, nullable=False),
)

studies = Table(
    "studies",
    schema,
    Column("id", Text, primary_key=True),
    Column("project", Text, nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("stain", Text, nullable=False),
    Column("sources", JSON, nullable=False),  # names: the real stain's, then each model's
    Column("patches", JSON, nullable=False),  # each case's name in the dataset
    Column(
        "side_by_side", Boolean, nullable=False, server_default=true()
    ),  # or each picture alone, with no H&E
    Column("used_at", Double),  # its pictures expire from then on; null once they have
    Column("created_at", Double, nullable=False),
)

# One rater's pass through a study.
sittings = Table(
    "sittings",
    schema,
    Column("id", Text, primary_key=True),
    Column("study_id", Text, ForeignKey("studies.id", ondelete="CASCADE"), nullable=False),
    Column("rater", Text, nullable=False),
    Column("orders", JSON, nullable=False),  # for each step, the source at each position
    Column("cases", JSON(none_as_null=True)),  # each step's case; null where they come in order
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    Index("sittings_by_study", "study_id"),
)

ratings = Table(
    "ratings",
    schema,
    Column("sitting_id", Text, ForeignKey("sittings.id", ondelete="CASCADE"), primary_key=True),
    Column("case_number", Integer, primary_key=True),
    Column("source", Integer, primary_key=True),
    Column("score", Integer, nullable=False),
    Column("comment", Text, nullable=False),
)
