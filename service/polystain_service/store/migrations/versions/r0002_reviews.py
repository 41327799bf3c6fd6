"""Notes on jobs, and blinded rating studies."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "notes",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
        sa.Column("note", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_index("ix_notes_job_id", "notes", ["job_id"])
    op.create_table(
        "studies",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("stain", sa.Text, nullable=False),
        sa.Column("sources", sa.JSON, nullable=False),
        sa.Column("patches", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_index("ix_studies_project", "studies", ["project"])
    op.create_table(
        "sittings",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("study_id", sa.Text, sa.ForeignKey("studies.id", ondelete="CASCADE"), nullable=False),
        sa.Column("rater", sa.Text, nullable=False),
        sa.Column("orders", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("finished_at", sa.Double),
    )
    op.create_index("sittings_by_study", "sittings", ["study_id"])
    op.create_table(
        "ratings",
        sa.Column("sitting_id", sa.Text, sa.ForeignKey("sittings.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("case_number", sa.Integer, primary_key=True),
        sa.Column("source", sa.Integer, primary_key=True),
        sa.Column("score", sa.Integer, nullable=False),
        sa.Column("comment", sa.Text, nullable=False),
    )
