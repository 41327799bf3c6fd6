"""Sends the outbox's events, signed as Standard Webhooks. It runs in the gateway, so no worker ever waits."""

import asyncio
import json
import logging
from collections import Counter
from datetime import UTC, datetime

import httpx
from standardwebhooks.webhooks import Webhook

from polystain_models.errors import PolystainError
from polystain_service import logs
from polystain_service.accounts import projects
from polystain_service.outbound import addresses, webhooks
from polystain_service.store.backends import Backends
from polystain_service.store.records import WebhookRecord

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
DEADLINE_SECONDS = 15
"""For a whole try. httpx's own timeouts restart with each byte, so a slow reply would outlast them."""
AT_ONCE, AT_ONCE_PER_PROJECT, AT_ONCE_PER_RECEIVER = 128, 48, 8
"""So that a dead receiver delays no other's events, in its own project or in any other."""


async def deliver_forever(backends: Backends) -> None:
    sending: dict[asyncio.Task[None], WebhookRecord] = {}
    while True:
        taken = []
        try:
            taken = await asyncio.to_thread(_take_due, backends, list(sending.values()))
        except PolystainError:
            pass  # housekeeping reports the outage
        except Exception:
            log.exception("the outbox could not be read")
        for event, secret in taken:
            task = asyncio.create_task(_deliver(backends, event, secret))
            sending[task] = event
            task.add_done_callback(sending.pop)
        if sending:
            await asyncio.wait(set(sending), timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        else:
            await asyncio.sleep(POLL_SECONDS)


def _take_due(backends: Backends, sending: list[WebhookRecord]) -> list[tuple[WebhookRecord, str]]:
    of_project, of_receiver = (
        Counter(each.project for each in sending),
        Counter(each.receiver for each in sending),
    )
    with backends.database.read() as tx:
        events = webhooks.due(
            tx,
            AT_ONCE - len(sending),
            [project for project, count in of_project.items() if count >= AT_ONCE_PER_PROJECT],
            [receiver for receiver, count in of_receiver.items() if count >= AT_ONCE_PER_RECEIVER],
        )
    taken = []
    if events:
        with backends.database.write() as tx:
            for event in events:
                free = (
                    of_project[event.project] < AT_ONCE_PER_PROJECT
                    and of_receiver[event.receiver] < AT_ONCE_PER_RECEIVER
                )
                if free and webhooks.take(tx, event, DEADLINE_SECONDS + 5):
                    of_project[event.project] += 1
                    of_receiver[event.receiver] += 1
                    taken.append((event, projects.get(tx, event.project, backends.settings).webhook_secret))
    return taken


async def _deliver(backends: Backends, event: WebhookRecord, secret: str) -> None:
    status = 0
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            status = await _post(backends, event, secret)
        result = f"HTTP {status}"
    except PolystainError as error:
        result = error.code
    except (httpx.HTTPError, OSError) as error:
        result = type(error).__name__

    def settle() -> None:
        with backends.database.write() as tx:
            webhooks.settle(tx, event, result, delivered=200 <= status < 300, gone=status == 410)

    with logs.context(job_id=event.job_id, webhook_id=event.id):
        log.info("webhook job.%s: %s", event.job_status, result)
        try:
            await asyncio.to_thread(settle)
        except PolystainError as error:
            log.warning("the webhook will be sent again: %s", error)


async def _post(backends: Backends, event: WebhookRecord, secret: str) -> int:
    settings = backends.settings
    rules, own = addresses.webhook_rules(settings), addresses.own_servers(settings)
    target = await asyncio.to_thread(addresses.check, event.url, rules, own)
    happened = datetime.fromtimestamp(event.created_at, UTC).isoformat().replace("+00:00", "Z")
    data = {"id": event.job_id, "status": event.job_status}
    body = json.dumps({"type": f"job.{event.job_status}", "timestamp": happened, "data": data})
    now = datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": event.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(event.id, now, body),
    }
    failure: httpx.HTTPError = httpx.ConnectError("the host name does not resolve")
    # A client for each try: a pooled connection is keyed by address, and could serve another name.
    async with httpx.AsyncClient(verify=addresses.tls(settings.ca_file), trust_env=False) as client:
        for request in target.requests("POST", headers, content=body):
            try:
                response = await client.send(request, stream=True)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                failure = error
            else:
                await response.aclose()
                return response.status_code
    raise failure
