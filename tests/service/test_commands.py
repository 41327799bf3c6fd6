"""`polystain submit` and `polystain jobs`."""

import json
import shutil

import pytest
from PIL import Image

from polystain import Report
from polystain.slides.fingerprint import fingerprint
from polystain_app.client import Client
from polystain_models.weights import untrained_bundle
from tests.data import DEMO_SLIDE
from tests.service.harness import KEY, Receiver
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
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"folder", "cohort.csv", "cohort.log"}
    job = json.loads(done.stdout)[3]
    assert {key for key in service.stored_keys() - before if key.startswith("slides/")} == {
        f"slides/{job['slide_id']}/slide"
    }


def test_an_unknown_stain_or_a_wrong_key_is_refused_before_the_upload(service, slide):
    sent = len(service.log_lines(route="/v1/uploads"))
    for options, code in ((("--stains", "Ki67"), "unknown_stain"), (("--key", "wrong"), "unauthenticated")):
        assert service.cli("submit", slide, *SMALL, *options, status=1).stderr.startswith(f"error: {code}:")
    assert len(service.log_lines(route="/v1/uploads")) == sent


def test_a_submitted_cohort_has_each_result_under_its_own_slide_after_a_swap(service, tmp_path):
    (tmp_path / "co").mkdir()
    first, second = (write_slide(tmp_path / "co" / name, x) for name, x in (("a.tif", 710), ("b.tif", 720)))
    command = ("submit", tmp_path / "co", *SMALL, "-o", tmp_path / "out")
    assert "2 stained" in service.cli(*command).stdout
    first.replace(tmp_path / "held")
    second.replace(first)
    (tmp_path / "held").replace(second)
    assert "0 stained, 2 done before" in service.cli(*command).stdout
    assert [Report.read(tmp_path / "out" / name).source[0] for name in "ab"] == [
        *map(fingerprint, (first, second))
    ]


def test_a_newer_version_of_the_model_gets_a_job_of_its_own(service, slide, small_bundle):
    folder = untrained_bundle(
        small_bundle.parent / f"lab{service.port}", f"lab{service.port}", "compact", ["A"]
    ).folder
    with Client(service.url, KEY) as client:
        first = client.wait(client.submit(slide, ["A"], model=folder.name))
        manifest = shutil.copytree(folder, folder.with_name(f"{folder.name}@2")) / "manifest.json"
        manifest.write_text(manifest.read_text().replace('"version": "0"', '"version": "2"'))
        second = client.wait(client.submit(slide, ["A"], model=folder.name))
    assert (first.report.model.version, second.report.model.version) == ("0", "2")


def test_a_download_that_keeps_dropping_goes_on_while_it_makes_progress(service, done, tmp_path):
    def a_third(request):
        headers = {"Range": request.headers["Range"]} if "Range" in request.headers else {}
        reply = service.http.get(request.path, headers=headers)
        kept = {name: reply.headers[name] for name in ("Content-Length", "ETag")}
        return reply.status_code, kept, reply.content[: max(2000, len(reply.content) // 3)]

    with (
        Client(service.url, KEY) as direct,
        Receiver(a_third) as proxy,
        Client(proxy.url, KEY, patience_seconds=0) as client,
    ):
        client.download(job := direct.job(done["id"]), tmp_path)
    assert Report.read(tmp_path) == job.report and len(proxy.requests) > len(job.files) + 5
