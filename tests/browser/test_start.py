"""The start page, as a technician uses it over a day."""

import hashlib
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.browser.chromium import choose, lose_reply, pane, sign_in, start_staining, until
from tests.data import DEMO_SLIDE, ROOT
from tests.service.harness import KEY
from tests.service.slides import LONG_JOB

pytestmark = pytest.mark.browser


@pytest.fixture
def start(page):
    page.goto("/")
    sign_in(page, KEY)
    return page


def send(page, path, accession, stain="B"):
    choose(page, path, accessions=[accession])
    start_staining(page, stain)
    return page.locator("#jobs li", has_text=accession)


def jobs_of(service, accession):
    return service.http.get("/v1/jobs", params={"metadata.accession": accession}).json()["data"]


def is_of(service, job, path):
    return (
        service.http.get(f"/v1/slides/{job['slide_id']}").json()["sha256"]
        == hashlib.sha256(path.read_bytes()).hexdigest()
    )


def test_a_slide_goes_from_upload_to_the_viewer_with_one_sign_in(start, job):
    entry = send(start, DEMO_SLIDE, "<i>S27-1</i>")
    expect(entry).to_contain_text("Ready")
    expect(entry.locator("img")).to_have_js_property("complete", True)
    entry.get_by_role("link", name="Open").click()
    expect(pane(start, "B").locator(".badge")).to_have_text("VIRTUAL")
    expect(start.locator("#verdicts")).to_contain_text("This model is untrained")


def test_a_slide_keeps_its_own_fields_while_the_next_is_prepared(start, service, slides):
    held = []
    start.route("**/parts/1", lambda route: held.append(route), times=1)
    first = send(start, slides[0], "S27-10", "A")
    until(start, lambda: held)
    start.get_by_text("Options").click()
    start.get_by_label("Deliver doubtful stains").check()
    second = send(start, slides[1], "S27-20", "B")
    choose(start, slides[2], accessions=["S27-30"])
    expect(start.locator("#queue li")).to_have_text(
        [re.compile("S27-10.*Uploading"), re.compile("S27-20.*Waiting")]
    )
    held[0].continue_()
    for entry in (first, second):
        expect(entry).to_contain_text("Ready")
    for accession, path, stain, qc in (
        ("S27-10", slides[0], "A", "reject"),
        ("S27-20", slides[1], "B", "warn"),
    ):
        (job,) = jobs_of(service, accession)
        assert is_of(service, job, path) and (job["stains"], job["options"]["qc"]) == ([stain], qc)
    expect(start.locator("#drafts").get_by_label("Accession number")).to_have_value("S27-30")


def test_a_refused_file_says_why_and_passes_nothing_on(start, service, slides, tmp_path):
    start.refusals = (415,)
    (tmp_path / "notes.svs").write_text("not a slide")
    start.get_by_text("Options").click()
    start.get_by_label("Deliver doubtful stains").check()
    send(start, tmp_path / "notes.svs", "S27-4")
    expect(start.locator("#queue .failure")).to_contain_text(re.compile("slide|format"))
    choose(start, slides[0])
    expect(start.get_by_label("Accession number")).to_have_value("")
    expect(start.get_by_label("Deliver doubtful stains")).not_to_be_checked()
    start.get_by_role("button", name="Dismiss").click()
    expect(start.locator("#queue-card")).to_be_hidden()


def test_three_slides_of_one_case_need_labels_and_are_told_apart_by_them(start, service, slides):
    choose(start, *slides, accessions=["S27-50"] * 3)
    start_staining(start)
    expect(start.locator("#problem")).to_contain_text("labels that tell them apart")
    for number, label in enumerate(("A1", "A2", "B1")):
        start.get_by_label("Slide label").nth(number).fill(label)
    start_staining(start)
    expect(start.locator("#jobs strong", has_text="S27-50")).to_have_text(
        [f"S27-50 · {each}" for each in ("B1", "A2", "A1")]
    )
    assert all(
        is_of(service, job, path) for job, path in zip(jobs_of(service, "S27-50"), slides[::-1], strict=True)
    )


def test_a_missing_resolution_is_asked_for_with_either_decimal_sign_and_holds_up_no_other(
    start, service, dataset, slides
):
    parts = []
    start.on("request", lambda request: request.method == "PUT" and parts.append(request.url))
    choose(start, dataset / "valA/patch0.jpg", slides[0], accessions=["S27-61", "S27-62"])
    start_staining(start)
    expect(start.locator("#jobs li", has_text="S27-62")).to_contain_text("Ready")
    assert "--mpp" not in start.locator("#queue").inner_text()
    start.get_by_label("µm per pixel").fill("0,6")
    start.keyboard.press("Enter")
    entry = start.locator("#jobs li", has_text="S27-61")
    expect(entry).to_contain_text("Ready")
    (job,) = jobs_of(service, "S27-61")
    assert (job["report"]["slide"]["mpp"], len(parts)) == (0.6, 2)

    start.on("dialog", lambda question: question.accept())
    entry.get_by_role("button", name="Delete").click()
    expect(entry).to_have_count(0)
    assert service.http.get(f"/v1/slides/{job['slide_id']}").status_code == 404


def test_a_proxys_hiccup_and_a_lost_reply_still_make_one_job(start, service, slides):
    start.refusals = (502, "ERR_FAILED")
    start.route("**/parts/1", lambda route: route.fulfill(status=502), times=1)
    lost = lose_reply(start, "**/v1/jobs", "POST")
    expect(send(start, slides[0], "S27-3")).to_contain_text("Ready")
    expect(start.locator("#queue-card")).to_be_hidden()
    assert lost and len(jobs_of(service, "S27-3")) == 1


def test_a_file_that_was_moved_is_not_blamed_on_the_service(start, slides, tmp_path):
    copy = shutil.copy(slides[0], tmp_path / "copy.tif")
    choose(start, copy)
    copy.unlink()
    start_staining(start)
    expect(start.locator("#queue .failure")).to_contain_text("it was moved")


def test_a_wrong_accession_is_corrected_everywhere_and_found_by_any_part(start, service, slides):
    job = service.run(slides[0], **{"metadata.accession": "S27-0104Z"})
    viewer = start.context.new_page()
    viewer.goto(f"/view/{job['id']}")
    expect(viewer.locator("h1")).to_have_text("S27-0104Z")
    start.get_by_role("button", name="Correct S27-0104Z").click()
    start.get_by_role("dialog").get_by_label("Accession number").fill("S27-01042")
    start.keyboard.press("Enter")
    expect(viewer.locator("h1")).to_have_text("S27-01042")
    for words in ("s27-01042", "01042"):
        start.get_by_role("searchbox").fill(words)
        expect(start.locator("#jobs strong")).to_have_text(["S27-01042"])


def test_back_returns_to_the_same_search_and_page(start, service, slides):
    body = {
        "slide_id": service.http.post("/v1/slides", content=slides[0].read_bytes()).json()["id"],
        "stains": "A",
        "model": "small",
    }
    made = [
        service.http.post("/v1/jobs", json=body | {"metadata": {"accession": f"P-{n}"}}).json()
        for n in range(22)
    ]
    service.finished(made[-1])
    start.get_by_role("searchbox").fill("p-")
    expect(start.locator("#jobs li", has_text="P-")).to_have_count(20)
    start.get_by_role("button", name="Show older jobs").click()
    start.get_by_role("link", name="Open P-0").click()
    pane(start, "A").wait_for()
    start.go_back()
    expect(start.get_by_role("link", name="Open P-0")).to_be_in_viewport()
    expect(start.locator("#jobs li")).to_have_count(22)


def test_signing_out_holds_in_every_tab_and_no_form_passes_to_another_project(start, service, job, slides):
    form, viewer = start.context.new_page(), start.context.new_page()
    form.goto("/")
    expect(form.locator("#account")).to_contain_text("Project default")
    choose(form, slides[0], accessions=["S27-70"])
    viewer.goto(f"/view/{job['id']}")
    pane(viewer, "A").wait_for()
    start.get_by_role("button", name="Sign out").click()
    for tab in (start, form, viewer):
        expect(tab.get_by_label("API key")).to_be_visible()
        expect(tab.locator("#jobs li, #drafts li, .pane")).to_have_count(0)
    assert start.evaluate("localStorage.length") == 0
    sign_in(form, service.new_project("second")["key"])
    expect(form.locator("#account")).to_contain_text("Project second")
    expect(form.locator("#drafts li")).to_have_count(0)


def test_a_wrong_key_is_refused_and_a_revoked_one_signs_every_tab_out(page, service, job):
    page.refusals = (401,)
    key = service.new_project("default")
    page.goto("/")
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("unknown or revoked")
    sign_in(page, key["key"])
    viewer = page.context.new_page()
    viewer.goto(f"/view/{job['id']}")
    viewer.get_by_role("button", name="Details").click()
    service.cli("keys", "revoke", key["id"])
    for tab in (page, viewer):
        expect(tab.get_by_label("API key")).to_be_visible()
    expect(viewer.get_by_role("link", name="report.json")).to_have_count(0)


def test_a_stopped_service_is_said_on_top_and_no_time_is_promised(start, service):
    start.refusals = ("ERR_FAILED",)
    job = service.submit(DEMO_SLIDE, **LONG_JOB, **{"metadata.accession": "S27-80"})
    entry = start.locator("#jobs li", has_text="S27-80")
    expect(entry).to_contain_text("Staining")
    start.route("**/v1/**", lambda route: route.abort())
    start.mouse.wheel(0, 2000)
    expect(start.locator("#trouble")).to_contain_text("can't be reached")
    expect(start.locator("#trouble")).to_be_in_viewport()
    expect(entry).not_to_contain_text(re.compile("left|%"))
    service.http.post(f"/v1/jobs/{job['id']}/cancel")
    start.unroute("**/v1/**")
    expect(entry).to_contain_text("Canceled")
    expect(start.locator("#trouble")).to_be_empty()


def test_a_slide_that_failed_qc_is_not_advised_to_override_it(start, service, not_he):
    job = service.finished(
        service.submit(not_he, model="atlas", stains="panCK", mpp="0.5", **{"metadata.accession": "S27-90"})
    )
    assert job["report"]["qc"]["verdict"] == "fail"
    entry = start.locator("#jobs li", has_text="S27-90")
    expect(entry).to_contain_text("send the slide again")
    expect(entry).not_to_contain_text(re.compile("Deliver doubtful|qc to warn"))


def test_the_card_shows_no_markdown_and_a_phone_shows_the_caution(start):
    start.get_by_role("button", name="Read its card").click()
    expect(start.get_by_role("dialog").get_by_role("table").first).to_be_visible()
    assert not re.search(r"\*|`|\]\(|^[#|>-]", start.get_by_role("dialog").inner_text(), re.MULTILINE)
    start.keyboard.press("Escape")
    start.set_viewport_size({"width": 375, "height": 700})
    assert start.get_by_text("Not for diagnosis").bounding_box()["height"] > 10
    assert start.evaluate("document.documentElement.scrollWidth") <= 375


def test_the_reference_explains_every_operation_field_and_code(page, service):
    page.goto("/docs")
    operations = sum(map(len, service.http.get("/openapi.json").json()["paths"].values()))
    expect(page.locator(".route")).to_have_count(operations)
    codes = re.findall(
        r"`([a-z]+_[a-z_]+)`",
        (ROOT / "docs" / "api.md").read_text().partition("| HTTP |")[2].partition("##")[0],
    )
    for words in ("metadata.accession", '"viewer_url"', *codes):
        expect(page.locator("#operations > .prose")).to_contain_text(words)
    meanings = page.locator("table:has(th:text-is('Type')) td:last-child").all_inner_texts()
    assert len(meanings) > 200 and all(each.partition("Default:")[0].strip() for each in meanings)
