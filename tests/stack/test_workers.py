"""Celery workers that share a slide, leave, and die."""

import time
from collections import Counter

import pytest

from tests.data import DEMO_SLIDE
from tests.service.harness import eventually, refusal
from tests.service.slides import SLOW_STRIP_JOB
from tests.stack.servers import BUCKET, s3_client

pytestmark = pytest.mark.stack

# Twelve parts or so, each long enough to be caught in flight.
WIDE_JOB = {"mpp": "1.4", "stains": "A", "tiling": "windows"}


def test_a_slide_spreads_over_the_workers_and_survives_their_loss(production):
    with production() as service:
        workers = [service.start_worker() for _ in range(3)]
        service.await_workers(3)
        service.cli("worker", "--check")
        job = service.submit(DEMO_SLIDE, **WIDE_JOB)
        eventually(lambda: len({line["worker"] for line in service.parts(job, "task finished")}) > 1, 120)

        killed = service.freeze_at_work(workers[0], kind="part")
        service.kill(workers[0])
        since = time.monotonic()
        eventually(lambda: service.log_lines(job_id=job["id"], number=killed.number, attempt=2), 120, 0.2)
        print(f"a killed worker's part was taken up after {time.monotonic() - since:.1f} s")
        assert time.monotonic() - since < 30

        assert service.finished(job)["status"] == "succeeded"
        starts = Counter(line["number"] for line in service.parts(job, "task started"))
        assert len(starts) > 6 and {n: c for n, c in starts.items() if c > 1} == {killed.number: 2}


def test_a_worker_downloads_a_slide_once_and_hands_back_on_sigterm(production):
    with production(lease_seconds=600) as service:
        worker = service.start_worker()
        job = service.submit(DEMO_SLIDE, **SLOW_STRIP_JOB)
        eventually(lambda: service.parts(job, "task started"), 120)
        prefix = service.env["POLYSTAIN_STORAGE_URL"].removeprefix(f"s3://{BUCKET}/")
        s3_client(service.env).delete_object(Bucket=BUCKET, Key=f"{prefix}/slides/{job['slide_id']}/slide")
        assert service.finished(job)["status"] == "succeeded"

        job = service.submit(DEMO_SLIDE, **WIDE_JOB)
        eventually(lambda: service.parts(job, "task started"), 120)
        since = time.monotonic()
        worker.terminate()
        eventually(lambda: not service.task(state="running"), 5)
        print(f"the part was handed back {time.monotonic() - since:.1f} s after SIGTERM")
        assert worker.wait(30) == 0 and not service.task(failures=1)
        assert service.get(job)["status"] == "running" and service.spooled() == []


def test_a_slide_is_fetched_from_a_listed_bucket_but_not_from_the_own_storage(production, slide):
    with production() as service:
        service.start_worker()
        lab = service.client(service.new_project("lab", "--source-allow", f"s3://{BUCKET}")["key"])
        s3_client(service.env).upload_file(str(slide), BUCKET, "scanner/a b.tif")

        def post(client, url):
            return client.post("/v1/jobs", json={"source_url": url, "stains": "A", "model": "small"})

        url = f"s3://{BUCKET}/scanner/a b.tif"
        job = lab.get(post(lab, url).headers["Location"], params={"wait": 110}).json()
        assert job["status"] == "succeeded"
        own = f"{service.env['POLYSTAIN_STORAGE_URL']}/slides/{job['slide_id']}/slide"
        assert refusal(post(lab, own)) == refusal(post(service.http, url)) == (403, "url_not_allowed")


@pytest.mark.parametrize(("server", "part"), [("postgres", "database"), ("s3", "storage"), ("redis", None)])
def test_readiness_names_the_server_that_is_down_and_needs_no_broker(production, stack, slide, server, part):
    with production() as service:
        stack.run("crash", server)
        try:
            ready, posted = service.http.get("/readyz"), service.post(slide)
            assert service.http.get("/healthz").status_code == service.http.get("/metrics").status_code == 200
        finally:
            stack.run("start", server)
        if part:
            assert ready.status_code == 503 and ready.json()["detail"].startswith(f"{part}: ")
            assert posted.status_code == 503 and posted.headers["Retry-After"]
        else:
            assert (ready.status_code, posted.status_code) == (200, 202)
        eventually(lambda: service.http.get("/readyz").status_code == 200)


def test_a_job_starts_within_two_tasks_behind_another_projects_thousand(production, slide):
    with production() as service:
        greedy = service.client(service.new_project("greedy")["key"])
        body = {
            "slide_id": greedy.post("/v1/slides", content=slide.read_bytes()).json()["id"],
            "model": "small",
        }
        for _ in range(1000):
            greedy.post("/v1/jobs", json=body | {"stains": "A", "priority": "high"}).raise_for_status()
        service.start_worker()
        eventually(lambda: len(service.log_lines(message="task finished")) > 5, 180)
        job = service.submit(slide, priority="low")
        sent_after = len(service.log_lines(message="task started"))
        assert service.finished(job)["status"] == "succeeded"
        started = [line["job_id"] for line in service.log_lines(message="task started")]
        assert started.index(job["id"]) - sent_after <= 2
