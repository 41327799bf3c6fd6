"""A slide of 2 GiB: the demo slide, followed by bytes that no reader looks at."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.data import DEMO_SLIDE
from tests.service.harness import KEY, POLYSTAIN, eventually

pytestmark = pytest.mark.stack

SIZE_BYTES = 2 << 30
PARTS = 128


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = shutil.copy(DEMO_SLIDE, tmp_path_factory.mktemp("large") / "large.svs")
    with path.open("r+b") as file:
        file.truncate(SIZE_BYTES)
        for part in range(1, PARTS):  # so that no two parts are alike
            file.seek(part * SIZE_BYTES // PARTS)
            file.write(bytes([part]))
    return path


def peak_mb(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def test_a_form_is_streamed_and_without_a_key_is_not_even_sent(production, large):
    def curl(key):
        form = ["-F", "stains=A", "-F", "model=small", "-F", f"file=@{large}", "--expect100-timeout", "30"]
        report = ["-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code} %{size_upload}"]
        command = ["curl", "-H", f"Authorization: Bearer {key}", *form, *report, f"{service.url}/v1/jobs"]
        return [int(each) for each in subprocess.run(command, capture_output=True, check=True).stdout.split()]

    with production() as service:
        assert curl("wrong") == [401, 0]
        assert curl(KEY)[0] == 202
        print(f"the gateway's peak was {peak_mb(service.gateway):.0f} MB")
        assert peak_mb(service.gateway) < 250
        (job,) = service.http.get("/v1/jobs").json()["data"]
        assert service.http.get(f"/v1/slides/{job['slide_id']}").json()["bytes"] == SIZE_BYTES
        service.http.delete(f"/v1/jobs/{job['id']}")
        assert service.stored_keys() == set()


def test_submit_resumes_an_upload_that_was_cut_off_halfway(production, large):
    def parts_sent():
        return len(service.log_lines(method="PUT", status=200))

    with production() as service:
        arguments = ["submit", str(large), "--stains", "A", "--model", "small", "--url", service.url]
        with subprocess.Popen([*POLYSTAIN, *arguments], env=service.env) as first:
            try:
                eventually(lambda: parts_sent() >= PARTS // 2, 600, 0.2)
            finally:
                first.kill()
        assert parts_sent() < PARTS
        job_id = service.cli(*arguments).stdout.split()[0]
        assert PARTS <= parts_sent() <= PARTS + 1
        print(f"the gateway's peak was {peak_mb(service.gateway):.0f} MB")
        assert peak_mb(service.gateway) < 250
        slide_id = service.get({"id": job_id})["slide_id"]
        eventually(lambda: service.stored_keys() == {f"slides/{slide_id}/slide"}, pause=0.5)
        service.cli("jobs", "delete", job_id)
        assert service.stored_keys() == set()
