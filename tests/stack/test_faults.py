"""Real jobs, while every process that they depend on is killed, frozen or restarted."""

import random
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest
import redis
from sqlalchemy import select
from standardwebhooks.webhooks import Webhook

from polystain_app.client import Client
from polystain_service.store import tables
from tests.data import DEMO_SLIDE
from tests.service.harness import KEY, WEBHOOK_SECRET, Receiver, eventually
from tests.service.slides import STRIP_JOB, write_slide

pytestmark = pytest.mark.stack

JOBS = 54
LEASE_SECONDS = 5


class Faults:
    def __init__(self, service, stack, add_work):
        self.service, self.stack, self.add_work = service, stack, add_work
        self.workers = [service.start_worker() for _ in range(2)]

    def kill_worker(self):
        worker = self.workers.pop(0)
        self.service.freeze_at_work(worker, self.add_work)
        self.service.kill(worker)
        self.workers.append(self.service.start_worker())

    def freeze_worker(self):
        """Until its task has been taken from it, so that it wakes as a zombie."""
        task = self.service.freeze_at_work(self.workers[0], self.add_work)
        same = {name: getattr(task, name) for name in ("job_id", "kind", "number", "attempt", "state")}
        eventually(lambda: not self.service.task(**same), 90, 0.2)
        self.service.kill(self.workers[0], signal.SIGCONT)

    def kill_gateway_mid_upload(self):
        with socket.create_connection(("127.0.0.1", self.service.port)) as connection:
            head = f"POST /v1/slides HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\nContent-Length: 9999999"
            connection.sendall(f"{head}\r\n\r\n".encode() + DEMO_SLIDE.read_bytes())
            eventually(lambda: "slide" in self.service.spooled())
            self.service.kill(self.service.gateway)
        self.service.start()

    def wipe_redis(self):
        redis.Redis.from_url(self.service.env["POLYSTAIN_BROKER_URL"]).flushdb()

    def restart(self, name):
        self.stack.run("crash", name)
        time.sleep(2)
        self.stack.run("start", name)


def send_blindly(service, key, slide, fields):
    """As a LIMS does: the same request again, until it is accepted."""

    def accepted():
        try:
            reply = service.post(slide, {"Idempotency-Key": key}, **fields)
        except httpx.TransportError:
            return None
        assert reply.status_code in (202, 503), reply.text
        return reply.status_code == 202 and reply.json()

    return eventually(accepted, 300, 0.3)


def test_every_accepted_job_finishes_exactly_once(production, stack, tmp_path):
    chance, calls, keys = random.Random(3), count(), count()
    kinds = [
        (write_slide(tmp_path / f"{x}.tif", x), {"stains": s})
        for x, s in ((800, "A"), (900, "B"), (1000, "A,B"))
    ]
    kinds.append((DEMO_SLIDE, STRIP_JOB))
    orders = chance.choices(range(len(kinds)), weights=(2, 2, 2, 1), k=JOBS)
    events = {}

    def sometimes_down(request):
        if next(calls) % 7 == 3:
            return 503, {}, b""
        events[request.headers["webhook-id"]] = Webhook(WEBHOOK_SECRET).verify(
            request.body, dict(request.headers)
        )
        return 204, {}, b""

    settings = {"lease_seconds": LEASE_SECONDS, "abandoned_hours": 30 / 3600}
    with (
        Receiver(sometimes_down) as receiver,
        production(webhook_allow=receiver.address, **settings) as service,
    ):
        sent = []

        def send(kind):
            path, fields = kinds[kind]
            job = send_blindly(service, f"order-{next(keys)}", path, {**fields, "webhook_url": receiver.url})
            sent.append((job, kind))

        faults = Faults(service, stack, add_work=lambda: send(-1))
        calm = [service.run(path, **fields) for path, fields in kinds]
        assert len(service.parts(calm[-1], "task finished")) >= 5
        expected = [service.pixels(job) for job in calm]

        plan = [faults.kill_worker, faults.freeze_worker] * 2 + [
            faults.kill_gateway_mid_upload,
            faults.wipe_redis,
        ]
        plan += [lambda name=name: faults.restart(name) for name in ("postgres", "s3", "redis")]
        chance.shuffle(plan)
        each = JOBS // len(plan)
        with ThreadPoolExecutor(2) as pool:
            for step, fault in enumerate(plan):  # each fault meets jobs that arrive, wait and run
                batch = [pool.submit(send, kind) for kind in orders[step * each : (step + 1) * each]]
                batch[1].result()
                fault()
                for future in batch:
                    future.result()

        jobs = [service.finished(job) for job, _ in sent]
        assert len(jobs) >= JOBS
        assert [job["error"] or job["status"] for job in jobs] == ["succeeded"] * len(jobs)
        assert [service.pixels(job) for job in jobs] == [expected[kind] for _, kind in sent]
        with Client(service.url, KEY) as client:
            everything = [job.model_dump(mode="json") for job in client.jobs()]
        assert len(everything) == len(jobs) + len(calm)
        assert len([line for line in service.log_lines() if "ran out" in line["message"]]) >= 4

        eventually(lambda: all(service.get(job)["webhook"]["state"] == "delivered" for job in jobs), 120, 1)
        finals = Counter(e["data"]["id"] for e in events.values() if e["type"] != "job.running")
        assert finals == {job["id"]: 1 for job in jobs}

        with service.database.read() as tx:
            folders = {row.id: row.results for row in tx.all(select(tables.jobs))}
        owned = {f"slides/{job['slide_id']}/slide" for job in everything}
        for job in everything:
            owned |= {
                folders[job["id"]] + name for name in ("report.json", *(f["name"] for f in job["files"]))
            }
        eventually(lambda: service.stored_keys() == owned, 90, 1)
