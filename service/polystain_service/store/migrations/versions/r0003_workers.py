"""Workers' health, projects' turns, searching, and what notes and rating studies lacked."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "turns", sa.Column("project", sa.Text, primary_key=True), sa.Column("at", sa.Double, nullable=False)
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("models", sa.JSON, nullable=False),
        sa.Column("fault_code", sa.Text),
        sa.Column("fault_detail", sa.Text),
        sa.Column("seen_at", sa.Double, nullable=False),
    )
    op.create_table(
        "declines",
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("worker", sa.Text, primary_key=True),
        sa.Column("times", sa.Integer, nullable=False),
        sa.Column("fault_code", sa.Text, nullable=False),
        sa.Column("fault_detail", sa.Text, nullable=False),
        sa.Column("until", sa.Double, nullable=False),
    )
    op.execute("CREATE INDEX jobs_in_turn ON jobs (project, priority DESC, id) WHERE finished_at IS NULL")
    op.create_index("jobs_by_model", "jobs", ["project", "model", "id"])
    op.add_column("webhooks", sa.Column("receiver", sa.Text, nullable=False, server_default=""))
    op.add_column("notes", sa.Column("idempotency_sha256", sa.Text))
    op.add_column("studies", sa.Column("side_by_side", sa.Boolean, nullable=False, server_default=sa.true()))
    op.add_column("studies", sa.Column("used_at", sa.Double))
    op.add_column("sittings", sa.Column("cases", sa.JSON))
    database = op.get_bind()
    database.execute(sa.text("UPDATE studies SET used_at = :now"), {"now": time.time()})

    accessions = database.execute(
        sa.text("SELECT job_id, value, project FROM labels WHERE name = 'metadata.accession'")
    )
    if rows := [{**row, "value": row["value"].casefold()} for row in accessions.mappings()]:
        database.execute(sa.text("INSERT INTO labels VALUES (:job_id, 'search', :value, :project)"), rows)

    # Plans and parts have another form now, so a job that was under way starts again from its slide.
    op.execute("DELETE FROM tasks WHERE kind IN ('part', 'assemble')")
    op.execute("UPDATE tasks SET state = 'queued', share = 0, due_at = 0 WHERE kind = 'plan'")
    op.execute("DELETE FROM plans")
