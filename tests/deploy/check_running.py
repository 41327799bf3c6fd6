"""docker-compose.yml's services, as plain processes on loopback. Run by .ci/deploy."""

import hashlib
import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.data import DEMO_SLIDE, ROOT
from tests.deploy.containers import Container
from tests.deploy.files import Failed, compose, objects, run


@pytest.fixture(scope="module")
def folder():
    # Not tmp_path, which PostgreSQL's user can't enter.
    with tempfile.TemporaryDirectory(prefix="polystain-deploy-") as name:
        Path(name).chmod(0o711)
        run(ROOT / "deploy" / "new-env", cwd=name)
        yield Path(name)


@pytest.fixture(scope="module")
def config(folder):
    return compose(folder)


@pytest.fixture(scope="module")
def containers(folder, config):
    """All are running but the worker, as when it is scaled to zero."""
    containers = {name: Container(name, config, folder) for name in config["services"]}
    with ExitStack() as running:
        for name in [*config["services"]["api"]["depends_on"], "api"]:
            containers[name].start()
            running.callback(containers[name].stop)
            containers[name].wait_until_healthy()
        yield containers


@pytest.fixture
def gateway(containers, config):
    service = config["services"]["api"]
    with httpx.Client(
        base_url=f"http://{containers['api'].address}:{service['ports'][0]['target']}",
        headers={"Authorization": f"Bearer {service['environment']['POLYSTAIN_API_KEY']}"},
        timeout=90,
        trust_env=False,
    ) as client:
        yield client


def test_only_the_worker_has_torch(containers):
    containers["worker"].execute("pip", "check")
    containers["worker"].execute("python", "-c", "import torch")
    with pytest.raises(Failed, match="No module named 'torch'"):
        containers["api"].execute("python", "-c", "import torch")


def test_back_ends_open_their_one_service_and_ask_for_a_password(containers, gateway):
    ports = {name: containers[name].open_ports() for name in ("postgres", "redis", "s3", "api")}
    assert ports == {
        "postgres": {5432},
        "redis": {6379},
        "s3": {8333, 18333},
        "api": {8000},
    }  # 18333: S3's gRPC
    assert "NOAUTH" in run("redis-cli", "-h", containers["redis"].address, "ping")
    assert httpx.get(f"http://{containers['s3'].address}:8333/polystain", trust_env=False).status_code == 403
    assert gateway.get("/v1/jobs", headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_gateway_serves_its_pages_and_the_charts_probes(gateway):
    api = objects()["Deployment/lab-api"]["spec"]["template"]["spec"]["containers"][0]
    probes = [value["httpGet"]["path"] for key, value in api.items() if key.endswith("Probe")]
    paths = ["/", "/docs", "/openapi.json", "/v1/models", *probes]
    assert {path: gateway.get(path).status_code for path in paths} == dict.fromkeys(paths, 200)


def test_a_job_with_an_added_model_waits_for_a_worker_and_then_finishes(containers, gateway):
    worker = containers["worker"]
    query = objects()["ScaledObject/lab-worker"]["spec"]["triggers"][0]["metadata"]["query"]
    database = worker.execute("printenv", "POLYSTAIN_DATABASE_URL").strip()

    def work_that_keda_sees():
        return int(run("psql", database, "--no-psqlrc", "--tuples-only", "--command", query))

    worker.execute("sh", "-c", 'polystain models init --arch compact --stains A --name lab -o "$TMPDIR/lab"')
    worker.execute("sh", "-c", 'polystain models add "$TMPDIR/lab"')
    assert work_that_keda_sees() == 0
    with DEMO_SLIDE.open("rb") as slide:
        accepted = gateway.post("/v1/jobs", data={"stains": "A", "model": "lab"}, files={"file": slide})
    assert accepted.status_code == 202, accepted.text
    assert work_that_keda_sees() > 0
    with pytest.raises(Failed, match="not_ready"):
        worker.check_health()

    worker.start()
    try:
        worker.wait_until_healthy()
        job, deadline = accepted.json(), time.monotonic() + 300
        while not job["finished_at"] and time.monotonic() < deadline:
            job = gateway.get(accepted.headers["Location"], params={"wait": 50}).json()
    finally:
        status = worker.stop()
    assert job["status"] == "succeeded", json.dumps(job) + worker.log.read_text()[-4000:]
    assert status == 0
    assert work_that_keda_sees() == 0
    assert "VIRTUAL-A.tif" in [file["name"] for file in job["files"]]
    for file in job["files"]:
        assert hashlib.sha256(gateway.get(file["url"]).content).hexdigest() == file["sha256"]
    assert [*containers["api"].home.iterdir(), *worker.home.iterdir()] == []
