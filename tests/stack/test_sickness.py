"""A worker or a storage that can't do its part says why, and harms no job."""

import json
import re
import shutil
import zipfile
from collections import Counter

import pytest

from polystain_models.bundle import Bundle
from tests.data import DEMO_SLIDE, ROOT
from tests.service.harness import Service, eventually, refusal
from tests.service.slides import SLOW_STRIP_JOB
from tests.service.small_disk import small_disk
from tests.stack.s3_gate import s3_gate

pytestmark = pytest.mark.stack


@pytest.fixture
def gate(stack):
    with s3_gate(stack.env()) as gate:
        yield gate


@pytest.fixture
def gated(gate, tmp_path, small_bundle):
    with Service(tmp_path, small_bundle.parent, gate.env, part_px=1024) as service:
        yield service


def test_a_worker_with_a_full_disk_leaves_its_job_to_another(production, tmp_path):
    with small_disk(tmp_path / "disk", 64) as disk, production() as service:
        service.start_worker(disk.under, scratch_dir=tmp_path / "disk")
        job = service.submit(DEMO_SLIDE, **SLOW_STRIP_JOB)
        eventually(lambda: service.parts(job, "task finished"), 180, 0.01)
        disk.fill()
        eventually(lambda: "scratch disk is full" in service.worker_fault(disk.folder, disk.under))
        assert "scratch disk is full" in service.log.read_text() and service.get(job)["status"] == "running"
        service.start_worker()
        assert service.finished(job)["status"] == "succeeded"
        disk.free()
        eventually(lambda: not service.worker_fault(disk.folder, disk.under))


def test_a_zip_that_fits_no_worker_fails_with_the_cause_and_spares_the_next_job(production, tmp_path, slide):
    with zipfile.ZipFile(tmp_path / "large.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("slide.svs", DEMO_SLIDE.read_bytes() + bytes(40 << 20))
    with small_disk(tmp_path / "disk", 32) as disk, production() as service:
        service.start_worker(disk.under, scratch_dir=tmp_path / "disk")
        large, small = service.submit(tmp_path / "large.zip"), service.submit(slide)
        assert service.finished(small)["status"] == "succeeded"
        error = service.finished(large)["error"]
        assert error["code"] == "worker_disk_full" and "no room to unpack" in error["detail"]


def test_a_worker_with_a_broken_bundle_leaves_its_jobs_to_the_healthy_one(
    production, tmp_path, small_bundle, slide
):
    copy = shutil.copytree(small_bundle, tmp_path / "models" / "small")
    with production() as service:
        service.start_worker(models_dir=copy.parent, scratch_dir=tmp_path / "sick")
        service.start_worker()
        service.await_workers(2)
        weights = Bundle.open(copy).manifest.stains[0].decoder.file
        (copy / weights).unlink()
        jobs = [service.submit(slide) for _ in range(12)]
        assert [service.finished(job)["status"] for job in jobs] == ["succeeded"] * 12
        assert weights in service.worker_fault(tmp_path / "sick")


def test_a_worker_without_a_usable_card_is_not_ready_and_takes_nothing(production, tmp_path, slide):
    with production() as service:
        service.env["CUDA_VISIBLE_DEVICES"] = ""
        service.start_worker(device="cuda", scratch_dir=tmp_path / "sick")
        job = service.submit(slide)
        eventually(lambda: "sees no CUDA device" in service.worker_fault(tmp_path / "sick"), 120)
        assert service.get(job)["status"] == "queued" and "starting another" not in service.log.read_text()


def test_denied_writes_are_named_and_no_part_is_stained_twice(gated, gate):
    gated.start_worker()
    job = gated.submit(DEMO_SLIDE, **SLOW_STRIP_JOB)
    eventually(lambda: gated.parts(job, "task finished"), 180, 0.01)
    gate.denied.add("s3:PutObject")
    eventually(lambda: "AccessDenied" in gated.worker_fault(gated.data / "scratch"))
    ready = gated.http.get("/readyz")
    assert refusal(ready) == (503, "not_ready") and "PutObject with AccessDenied" in ready.json()["detail"]
    gate.denied.clear()
    assert gated.finished(job)["status"] == "succeeded"
    assert set(Counter(line["number"] for line in gated.parts(job, "task started")).values()) == {1}


@pytest.mark.parametrize("denied", ["s3:DeleteObject", "s3:ListBucket", "s3:ListBucketMultipartUploads"])
def test_a_deletion_that_the_storage_refuses_is_told_and_made_good(gated, gate, slide, denied):
    job = gated.submit(slide)
    gate.denied.add(denied)
    assert gated.http.delete(f"/v1/jobs/{job['id']}").status_code == 202
    assert "AccessDenied" in gated.http.get("/readyz").json()["detail"]
    assert any("AccessDenied" in line["message"] for line in gated.log_lines(level="error"))
    assert re.search(r'polystain_deletions\{state="due"\} [1-9]', gated.http.get("/metrics").text)
    gate.denied.clear()
    eventually(lambda: not any(key.startswith("slides/") for key in gated.stored_keys()))


def test_the_documented_policy_allows_all_that_the_service_asks(gated, gate, slide):
    gated.start_worker()
    job = gated.run(slide)
    gated.pixels(job)
    assert gated.http.delete(f"/v1/jobs/{job['id']}").status_code == 204 and not gated.stored_keys()
    policy = json.loads(
        re.search(r"```json\n(.*?)```", (ROOT / "docs" / "operations.md").read_text(), re.DOTALL)[1]
    )
    allowed = {action for statement in policy["Statement"] for action in statement["Action"]}
    assert allowed - gate.asked <= {"s3:AbortMultipartUpload"} and gate.asked - allowed <= {"s3:CreateBucket"}
