"""The tables of what pathologists say: notes on jobs, and blinded rating studies."""

from sqlalchemy import JSON, Column, Double, ForeignKey, Index, Integer, Table, Text

from polystain_worker.tables import schema

notes = Table(
    "notes",
    schema,
    Column("id", Text, primary_key=True),
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("note", JSON, nullable=False),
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
    Column("created_at", Double, nullable=False),
)

# One rater's pass through a study.
sittings = Table(
    "sittings",
    schema,
    Column("id", Text, primary_key=True),
    Column("study_id", Text, ForeignKey("studies.id", ondelete="CASCADE"), nullable=False),
    Column("rater", Text, nullable=False),
    Column("orders", JSON, nullable=False),  # for each case, the source at each position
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
