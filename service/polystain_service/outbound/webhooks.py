"""The webhook outbox. An event commits with the change of status that it tells of; delivery.py sends it."""

import random
from collections.abc import Sequence
from urllib.parse import urlsplit

from sqlalchemy import delete, exists, insert, select, update

from polystain_service.store.database import Transaction
from polystain_service.store.records import JobRecord, WebhookRecord
from polystain_service.store.tables import jobs, webhooks

GIVE_UP_SECONDS = 3 * 86400
LONGEST_PAUSE_SECONDS = 3600


def announce(tx: Transaction, job: JobRecord, status: str) -> None:
    if job.webhook_url:
        event = {"job_id": job.id, "project": job.project, "url": job.webhook_url, "job_status": status}
        event["receiver"] = urlsplit(job.webhook_url).netloc.rpartition("@")[2].casefold()
        tx.run(
            insert(webhooks).values(
                id=tx.new_id("msg"), state="pending", created_at=tx.now, due_at=tx.now, **event
            )
        )


def due(
    tx: Transaction, limit: int, skipped_projects: Sequence[str], skipped_receivers: Sequence[str] = ()
) -> Sequence[WebhookRecord]:
    """A job's last event waits for the first try of `job.running`, so a healthy receiver gets them in order."""
    start = webhooks.alias()
    start_untried = exists().where(
        start.c.job_id == webhooks.c.job_id,
        start.c.id != webhooks.c.id,
        start.c.job_status == "running",
        start.c.attempts == 0,
    )
    query = select(webhooks).where(
        webhooks.c.due_at <= tx.now,
        webhooks.c.project.not_in(skipped_projects),
        webhooks.c.receiver.not_in(skipped_receivers),
        ~start_untried,
    )
    return tx.many(WebhookRecord, query.order_by(webhooks.c.attempts, webhooks.c.due_at).limit(limit))


def take(tx: Transaction, event: WebhookRecord, seconds: float) -> bool:
    """Hide the event from other gateways for a while. If this one dies, the event is due again after that."""
    hide = update(webhooks).filter_by(id=event.id, due_at=event.due_at).values(due_at=tx.now + seconds)
    return bool(tx.run(hide).rowcount)


def pause_seconds(attempts: int) -> float:
    """Doubles from 2 s, with jitter so that a receiver that comes back is not hit by everything at once."""
    return min(2.0 ** min(attempts, 20), LONGEST_PAUSE_SECONDS) * random.uniform(0.75, 1.0)


def settle(tx: Transaction, event: WebhookRecord, result: str, delivered: bool, gone: bool) -> None:
    attempts = event.attempts + 1
    retry = not (delivered or gone) and tx.now - event.created_at < GIVE_UP_SECONDS
    tx.run(
        update(webhooks)
        .filter_by(id=event.id, state="pending")
        .values(
            state="pending" if retry else "delivered" if delivered else "failed",
            attempts=attempts,
            last_result=result,
            due_at=tx.now + pause_seconds(attempts) if retry else None,
        )
    )
    if not tx.first(select(jobs.c.id).filter_by(id=event.job_id)):
        forget(tx, event.job_id)


def latest(tx: Transaction, job_rows: Sequence[JobRecord]) -> dict[str, WebhookRecord]:
    """By job id, the event that tells of the job's present status."""
    statuses = {job.id: job.status for job in job_rows if job.webhook_url}
    events = (
        tx.many(WebhookRecord, select(webhooks).where(webhooks.c.job_id.in_(statuses))) if statuses else ()
    )
    return {event.job_id: event for event in events if event.job_status == statuses[event.job_id]}


def forget(tx: Transaction, job_id: str) -> None:
    tx.run(delete(webhooks).where(webhooks.c.job_id == job_id, webhooks.c.state != "pending"))
