"""Real jobs, while every process that they depend on is killed, frozen, restarted or made sick."""

import random
import shutil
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
from polystain_models.bundle import Bundle
from polystain_service.store import tables
from tests.data import DEMO_SLIDE
from tests.service.harness import KEY, WEBHOOK_SECRET, Receiver, Service, eventually
from tests.service.slides import STRIP_JOB, write_slide
from tests.service.small_disk import small_disk
from tests.stack.s3_gate import s3_gate

pytestmark = pytest.mark.stack

JOBS = 52
LEASE_SECONDS = 5


class Faults:
    def __init__(self, service, stack, add_work, gate, disk, bundle):
        self.service, self.stack, self.add_work, self.gate, self.disk = service, stack, add_work, gate, disk
        self.workers = [service.start_worker()]
        self.bundle = shutil.copytree(bundle, service.folder / "frail" / bundle.name)
        self.frail = service.start_worker(
            disk.under, scratch_dir=service.folder / "disk", models_dir=self.bundle.parent
        )

    def fill_disk(self):
        self._sicken(self.disk.fill, "scratch disk", self.disk.free)

    def break_bundle(self):
        weights = self.bundle / Bundle.open(self.bundle).manifest.encoder.file
        whole = weights.read_bytes()
        self._sicken(
            lambda: weights.write_bytes(whole[:-1]), weights.name, lambda: weights.write_bytes(whole)
        )

    def _sicken(self, harm, cause, heal):
        """In the middle of a task, and until the other worker has finished a job."""
        self.service.freeze_at_work(self.frail, self.add_work)
        harm()
        self.service.kill(self.frail, signal.SIGCONT)
        eventually(lambda: cause in self.service.worker_fault(self.disk.folder, self.disk.under), 120)
        self.service.finished(self.add_work())
        heal()

    def deny_writes(self):
        self.add_work()
        self.gate.denied.add("s3:PutObject")
        eventually(lambda: "AccessDenied" in self.service.http.get("/readyz").text)
        time.sleep(2 * LEASE_SECONDS)
        self.gate.denied.clear()

    def restart_gateway_under_polls(self):
        address = f"/v1/jobs/{self.add_work()['id']}?wait=300"
        with ThreadPoolExecutor(4) as pool:
            polls = [pool.submit(self.service.client(KEY).get, address) for _ in range(4)]
            time.sleep(2)
            self.service.gateway.terminate()
            assert [poll.result().status_code for poll in polls] == [200] * 4
        self.service.gateway.wait(30)
        self.service.start()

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


def test_every_accepted_job_finishes_exactly_once(stack, tmp_path, small_bundle):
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

    settings = {"part_px": 1024, "lease_seconds": LEASE_SECONDS, "abandoned_hours": 30 / 3600}
    with (
        Receiver(sometimes_down) as receiver,
        small_disk(tmp_path / "disk", 128) as disk,
        s3_gate(stack.env()) as gate,
        Service(
            tmp_path, small_bundle.parent, gate.env, webhook_allow=receiver.address, **settings
        ) as service,
    ):
        sent = []

        def send(kind):
            path, fields = kinds[kind]
            job = send_blindly(service, f"order-{next(keys)}", path, {**fields, "webhook_url": receiver.url})
            sent.append((job, kind))
            return job

        faults = Faults(service, stack, lambda: send(-1), gate, disk, small_bundle)
        calm = [service.run(path, **fields) for path, fields in kinds]
        assert len(service.parts(calm[-1], "task finished")) >= 5
        expected = [service.pixels(job) for job in calm]

        plan = [faults.kill_worker, faults.freeze_worker] * 2 + [
            faults.kill_gateway_mid_upload,
            faults.wipe_redis,
            faults.fill_disk,
            faults.break_bundle,
            faults.deny_writes,
            faults.restart_gateway_under_polls,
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
