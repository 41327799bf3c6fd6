"""The embedded service through restarts, dying workers and the passing of time."""

import os
import re
import signal
import ssl
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

from tests.data import DEMO_SLIDE
from tests.service.harness import Receiver, Service, eventually, refusal
from tests.service.slides import LONG_JOB, SLOW_STRIP_JOB, STRIP_JOB

pytestmark = pytest.mark.slow


@pytest.fixture
def embedded(tmp_path, small_bundle):
    return lambda **settings: Service(tmp_path, small_bundle.parent, part_px=1024, **settings)


def test_the_first_start_prints_a_key_that_is_stored_only_as_a_hash(embedded):
    with embedded(api_key="") as service:
        key = re.search(r"psk_\S+", service.printed)[0]
        service.gateway.terminate()
        assert service.gateway.wait(30) == 0 and service.spooled() == []
        assert not any(key.encode() in file.read_bytes() for file in service.data.glob("polystain.db*"))
        assert service.data.stat().st_mode & 0o077 == 0
        service.start()
        assert service.printed == "" and service.client(key).get("/v1/jobs").status_code == 200
        assert refusal(service.http.get("/v1/jobs")) == (401, "unauthenticated")
        assert (
            "invalid_setting: cannot listen" in service.cli("serve", "--port", service.port, status=1).stderr
        )


def test_a_crash_loses_no_job_no_finished_part_and_no_webhook(embedded, slide):
    down = Receiver(lambda _: (500, {}, b""))
    with down as receiver, embedded(lease_seconds=3, webhook_allow=receiver.address) as service:
        jobs = [service.submit(DEMO_SLIDE, **SLOW_STRIP_JOB, webhook_url=receiver.url), service.submit(slide)]
        eventually(lambda: len(service.parts(jobs[0], "task finished")) >= 2, 120, 0.01)
        service.kill(service.gateway)
        kept = [line["number"] for line in service.parts(jobs[0], "task finished")]
        assert service.task(job_id=jobs[0]["id"])
        receiver.requests.clear()
        receiver.reply = lambda _: (204, {}, b"")
        service.start()
        jobs = [service.finished(job) for job in jobs]
        assert [job["status"] for job in jobs] == ["succeeded"] * 2
        starts = Counter(line["number"] for line in service.parts(jobs[0], "task started"))
        assert [starts[number] for number in kept] == [1] * len(kept)
        eventually(lambda: set(receiver.events(jobs[0])) == {"job.running", "job.succeeded"})
        assert service.pixels(jobs[0]) == service.pixels(service.run(DEMO_SLIDE, **SLOW_STRIP_JOB))


def test_a_worker_overlaps_its_tasks_and_each_job_gets_its_own_pixels(embedded, slide):
    with embedded(env={"OMP_NUM_THREADS": "2"}) as service:
        orders = [(DEMO_SLIDE, STRIP_JOB), (slide, {})]
        alone = [service.pixels(service.run(path, **fields)) for path, fields in orders]
        jobs = [service.submit(path, **fields) for path, fields in orders * 3]
        assert [service.pixels(service.finished(job)) for job in jobs] == alone * 3
        held, most = [], 0
        for line in service.log_lines(logger="polystain_worker.worker"):
            (held.append if line["message"] == "task started" else held.remove)(line["job_id"])
            assert line["attempt"] == 1
            most = max(most, len(held))
        assert most == 3


def test_a_job_that_kills_its_worker_fails_after_three_tries_and_spares_the_next(embedded, slide):
    with embedded() as service:
        poison, innocent = service.submit(DEMO_SLIDE, **LONG_JOB), service.submit(slide)
        for attempt in (1, 2, 3):
            eventually(lambda n=attempt: service.task(job_id=poison["id"], kind="part", attempt=n), 120)
            os.kill(
                service.worker_child(service.gateway)[0], signal.SIGKILL
            )  # as the kernel does without memory
        assert service.finished(poison)["error"]["code"] == "worker_lost"
        assert service.finished(innocent)["status"] == "succeeded"


def test_a_worker_that_makes_no_progress_is_replaced(embedded, slide):
    release = threading.Event()

    def hang_once(_):
        if len(source.requests) == 1:
            release.wait(120)
        return 200, {}, slide.read_bytes()

    with Receiver(hang_once) as source, embedded(stall_seconds=10, source_allow=source.address) as service:
        body = {"source_url": source.url, "stains": "A", "model": "small"}
        job = service.finished(service.http.post("/v1/jobs", json=body).json())
        release.set()
        assert job["status"] == "succeeded"
        assert service.log_lines(message=f"{job['id']} made no progress; leaving")


def test_the_worker_leaves_when_the_gateway_is_killed(embedded):
    with embedded(lease_seconds=600) as service:
        job = service.submit(DEMO_SLIDE, **LONG_JOB)
        eventually(lambda: service.task(job_id=job["id"], state="running"), 120)
        service.gateway.kill()
        eventually(lambda: not service.task(state="running"), 20)
        assert service.task(state="queued").failures == 0


def test_what_has_expired_or_was_abandoned_is_deleted(embedded, slide):
    with embedded(retention_days=5 / 86400, abandoned_hours=5 / 3600, max_queued_jobs=1) as service:
        service.await_workers(1)
        job = service.run(slide, **{"metadata.accession": "S27-00777"})
        stored = service.http.post("/v1/slides", content=slide.read_bytes()).headers["Location"]
        upload = service.http.post("/v1/uploads", json={"bytes": 10}).headers["Location"]
        service.http.put(f"{upload}/parts/1", content=b"half").raise_for_status()
        eventually(lambda: not service.stored_keys())
        for address in (f"/v1/jobs/{job['id']}", job["files"][0]["url"], stored, upload):
            assert refusal(service.http.get(address)) == (410, "expired")
        assert service.http.get("/v1/jobs").json()["data"] == []

        running = service.submit(DEMO_SLIDE, **LONG_JOB)
        eventually(lambda: service.get(running)["status"] == "running")
        waiting = service.submit(slide, headers={"Idempotency-Key": "1"})
        full = service.post(slide)
        assert refusal(full) == (429, "queue_full") and full.headers["Retry-After"]
        assert service.submit(slide, headers={"Idempotency-Key": "1"})["id"] == waiting["id"]
        time.sleep(6)  # a slide outlasts its own term while a job needs it
        service.http.delete(f"/v1/jobs/{running['id']}")
        assert service.finished(waiting)["status"] == "succeeded"


def test_https_is_checked_against_the_name_and_the_lab_s_authority(embedded, slide, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Receiver(lambda _: (200, {}, slide.read_bytes()), tls) as server:
        listed = f"localhost:{server.port},{server.address}"
        with embedded(ca_file=certificate, webhook_allow=listed, source_allow=listed) as service:

            def run(url):
                body = {"source_url": url, "webhook_url": url, "stains": "A", "model": "small"}
                job = service.finished(service.http.post("/v1/jobs", json=body).json())
                return eventually(lambda: (now := service.get(job))["webhook"]["attempts"] and now)

            named, wrong = run(f"https://localhost:{server.port}/"), run(f"https://{server.address}/")
    assert (named["status"], named["webhook"]["state"]) == ("succeeded", "delivered")
    assert (wrong["error"]["code"], wrong["webhook"]["last_result"]) == ("source_unreachable", "ConnectError")


def test_the_demo_stains_a_slide_and_its_link_opens_the_job_afterwards(embedded, slide, tmp_path):
    service = embedded()
    command = [
        sys.executable,
        "-m",
        "polystain_app.demo",
        slide,
        "--data",
        service.data,
        "-o",
        tmp_path / "out",
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Virtual panCK:" in printed and (tmp_path / "out" / "VIRTUAL-panCK.tif").exists()
    job_id, token = re.search(r"/view/(\w+)#token=(\S+)", printed).groups()
    with service:
        for secret in (token, re.search(r"psk_\S+", printed)[0]):
            assert service.client(secret).get(f"/v1/jobs/{job_id}").json()["status"] == "succeeded"
