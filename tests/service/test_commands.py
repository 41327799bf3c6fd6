"""`polystain submit` and `polystain jobs`."""

import json

import pytest
from PIL import Image

from tests.data import DEMO_SLIDE
from tests.service.slides import LONG_JOB, tissue, write_slide

pytestmark = pytest.mark.slow

SMALL = ("--model", "small", "--stains", "a")


def test_submitting_again_repeats_neither_the_upload_nor_the_job(service, tmp_path):
    arguments = ("submit", write_slide(tmp_path / "s.tif", 700), *SMALL, "--metadata", "case=a=b", "--json")
    job = json.loads(service.cli(*arguments, "-o", tmp_path / "out").stdout)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "report.json",
        *(f["name"] for f in job["files"]),
    }
    sent = len(service.log_lines(method="PUT"))
    assert json.loads(service.cli(*arguments).stdout)["id"] == job["id"]
    assert len(service.log_lines(method="PUT")) == sent
    assert service.cli("jobs", "list", "--metadata", "case=a=b").stdout.split()[0] == job["id"]
    service.cli("jobs", "delete", job["id"])
    assert not any(job["slide_id"] in key for key in service.stored_keys())
    assert service.cli("jobs", "get", job["id"], status=1).stderr.startswith("error: not_found:")


def test_a_canceled_job_can_be_submitted_again(service):
    arguments = ["submit", DEMO_SLIDE, "--model", "small", *(f"--{n}={v}" for n, v in LONG_JOB.items())]
    ids = []
    for _ in range(2):
        ids.append(service.cli(*arguments).stdout.split()[0])
        assert service.cli("jobs", "cancel", ids[-1]).stdout.startswith(f"{ids[-1]} canceled")
    assert ids[0] != ids[1]


def test_a_bad_slide_gets_its_code_leaves_nothing_and_spares_the_rest(service, tmp_path):
    (tmp_path / "letter.pdf").write_bytes(b"%PDF-1.7")
    Image.fromarray(tissue()).save(tmp_path / "plain.png")
    (tmp_path / "folder").mkdir()
    write_slide(tmp_path / "folder" / "scan.tif")
    before = service.stored_keys()
    slides = [tmp_path / name for name in ("letter.pdf", "plain.png", "absent.svs", "folder")]
    done = service.cli("submit", *slides, *SMALL, "-o", tmp_path / "out", "--json", status=1)
    codes = [line.split(": ")[1] for line in done.stderr.splitlines()]
    assert codes == ["unsupported_format", "mpp_missing", "not_found"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["folder"]
    job = json.loads(done.stdout)[3]
    assert {key for key in service.stored_keys() - before if key.startswith("slides/")} == {
        f"slides/{job['slide_id']}/slide"
    }


def test_an_unknown_stain_or_a_wrong_key_is_refused_before_the_upload(service, slide):
    sent = len(service.log_lines(route="/v1/uploads"))
    for options, code in ((("--stains", "Ki67"), "unknown_stain"), (("--key", "wrong"), "unauthenticated")):
        assert service.cli("submit", slide, *SMALL, *options, status=1).stderr.startswith(f"error: {code}:")
    assert len(service.log_lines(route="/v1/uploads")) == sent
