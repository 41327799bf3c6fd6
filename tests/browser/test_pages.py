import re

import imagecodecs
import pytest
from playwright.sync_api import expect

from tests.browser.chromium import pane, sign_in
from tests.data import DEMO_SLIDE
from tests.service.harness import KEY

pytestmark = pytest.mark.browser


def fill_in(page, slide, accession):
    page.goto("/")
    sign_in(page, KEY)
    page.get_by_label("Model", exact=True).select_option(label="small, version 0 (untrained)")
    page.locator("#file").set_input_files(slide)
    page.get_by_label("Accession number", exact=True).fill(accession)
    page.get_by_role("checkbox", name=re.compile("^B ")).check()
    page.get_by_role("button", name="Start staining").click()
    return page.locator("#jobs li", has_text=accession)


def test_a_slide_goes_from_upload_to_the_viewer_with_one_sign_in(page, job):
    entry = fill_in(page, DEMO_SLIDE, "<i>S27-1</i>")
    expect(entry).to_contain_text("Ready")
    expect(entry.locator("img")).to_have_js_property("complete", True)
    page.get_by_role("searchbox").fill("<i>S27-1</i>")
    expect(page.locator("#jobs li")).to_have_count(1)
    entry.get_by_role("link", name="Open").click()
    expect(pane(page, "B").locator(".badge")).to_have_text("VIRTUAL")
    expect(page.locator("#verdicts")).to_contain_text("This model is untrained")


def test_a_file_without_a_resolution_is_asked_for_one_and_uploaded_once(page, service, dataset):
    parts = []
    page.on("request", lambda request: request.method == "PUT" and parts.append(request.url))
    entry = fill_in(page, dataset / "valA/patch0.jpg", "S27-2")
    expect(page.get_by_label("µm per pixel")).to_be_focused()
    page.keyboard.type("0.5")
    page.keyboard.press("Enter")
    expect(entry).to_contain_text("Ready")
    (job,) = service.http.get("/v1/jobs", params={"metadata.accession": "S27-2"}).json()["data"]
    assert (job["report"]["slide"]["mpp"], len(parts)) == (0.5, 1)

    page.on("dialog", lambda question: question.accept())
    entry.get_by_role("button", name="Delete").click()
    expect(entry).to_have_count(0)
    assert service.http.get(f"/v1/slides/{job['slide_id']}").status_code == 404


def test_an_upload_survives_a_proxys_hiccup(page):
    page.refusals = (502,)
    page.route("**/parts/1", lambda route: route.fulfill(status=502), times=1)
    expect(fill_in(page, DEMO_SLIDE, "S27-3")).to_contain_text("Ready")


def test_a_file_that_is_no_slide_is_refused_in_words(page, tmp_path):
    page.refusals = (415,)
    (tmp_path / "notes.svs").write_text("not a slide")
    fill_in(page, tmp_path / "notes.svs", "S27-4")
    expect(page.locator("#problem")).to_contain_text(re.compile("slide|format"))
    expect(page.get_by_role("button", name="Start staining")).to_be_enabled()


def test_a_wrong_key_is_refused_and_signing_out_forgets_the_right_one(page):
    page.refusals = (401,)
    page.goto("/")
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("unknown or revoked")
    sign_in(page, KEY)
    page.get_by_role("button", name="Read its card").click()
    expect(page.get_by_role("dialog").get_by_role("table").first).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0


def test_a_rater_finishes_a_study_across_a_reload_and_sees_the_sources(page, study):
    page.goto(study["rating_url"])
    page.get_by_label("Your name").fill("<b>Rater</b>")
    page.keyboard.press("Enter")
    for case in (1, 2):
        expect(page.locator("h1")).to_have_text(f"A: case {case} of 2")
        page.reload()
        for letter in "AB":
            red = imagecodecs.png_decode(page.get_by_alt_text(f"Picture {letter}").screenshot())[
                ..., 0
            ].mean()
            page.get_by_role("group", name=f"Picture {letter}").get_by_label("5" if red < 20 else "2").check()
        assert not re.search("real|small", page.locator("main").inner_html(), re.IGNORECASE)
        page.get_by_role("button", name="Save").click()
    expect(page.locator("h1")).to_have_text("Thank you, <b>Rater</b>")
    expect(page.get_by_role("row", name="Real stain")).to_contain_text("5.00")
    expect(page.get_by_role("row", name="small@")).to_contain_text("2.00")

    page.goto("/")
    sign_in(page, KEY)
    page.get_by_role("button", name="Summary").click()
    expect(page.get_by_role("dialog")).to_contain_text("<b>Rater</b>")


def test_the_reference_lists_every_operation(page, service):
    page.goto("/docs")
    operations = sum(map(len, service.http.get("/openapi.json").json()["paths"].values()))
    expect(page.locator(".route")).to_have_count(operations)
    expect(page.locator("#create_job")).to_contain_text("webhook_url")
