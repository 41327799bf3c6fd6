"""The blinded rating page, as raters and the researcher use it."""

import csv
import io
import re

import pytest
from playwright.sync_api import expect

from tests.browser.chromium import lose_reply, rate, sign_in
from tests.service.harness import KEY

pytestmark = pytest.mark.browser


def begin(page, study, name):
    page.goto(study["rating_url"])
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")


def save(page, then):
    page.get_by_role("button", name="Save").click()
    expect(page.locator("h1")).to_contain_text(then)


def scores(service, study, rater):
    text = service.http.get(f"/v1/studies/{study['id']}/ratings.csv").content.decode("utf-8-sig")
    return sorted(
        (row["source"] == "real", row["score"])
        for row in csv.DictReader(io.StringIO(text))
        if row["rater"] == rater
    )


def test_a_rater_finishes_across_a_reload_and_a_lost_reply_and_sees_the_sources(page, study):
    page.refusals = ("ERR_FAILED",)
    begin(page, study, "<b>Rater</b>")
    expect(page.locator("h1")).to_have_text("A: case 1 of 2")
    page.reload()
    expect(page.get_by_alt_text("H&E")).to_be_visible()
    assert page.get_by_alt_text("Picture A").bounding_box()["width"] > 380
    expect(page.get_by_role("button", name="Save")).to_be_in_viewport()
    rate(page)
    assert not re.search("real|small", page.locator("main").inner_html(), re.IGNORECASE)
    save(page, "case 2")
    rate(page)
    lose_reply(page, "**/cases/2", "PUT")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".problem")).to_contain_text("can't be reached")
    save(page, "Thank you, <b>Rater</b>")
    expect(page.get_by_role("row", name="Real stain")).to_contain_text("5.00")
    expect(page.get_by_role("row", name="small@")).to_contain_text("2.00")


def test_consecutive_sections_are_rated_one_at_a_time_without_the_he(page, service, serial_study):
    begin(page, serial_study, "Serial")
    for number in range(1, 5):
        expect(page.locator("h1")).to_have_text(f"A: case {number} of 4")
        expect(page.locator("main img")).to_have_count(1)
        rate(page)
        page.get_by_role("button", name="Save").click()
    expect(page.locator("h1")).to_contain_text("Thank you")
    assert scores(service, serial_study, "Serial") == [(False, "2")] * 2 + [(True, "5")] * 2
    sittings = f"/v1/studies/{serial_study['id']}/sittings"
    sitting = service.http.get(sittings).json()["data"][0]["id"]
    assert service.http.get(f"{sittings}/{sitting}/cases/1/images/0.png").status_code == 404


def test_each_rater_has_one_sitting_on_any_browser_and_the_researcher_can_remove_it(
    page, browser, service, study
):
    begin(page, study, "Rater One")
    expect(page.locator("main")).to_contain_text("Rating as Rater One")
    rate(page)
    save(page, "case 2")
    next_person = page.context.new_page()
    next_person.goto(study["rating_url"])
    next_person.get_by_label("Your name").fill("   ")
    next_person.keyboard.press("Enter")
    expect(next_person.get_by_label("Your name")).to_be_visible()
    with browser.new_context() as elsewhere:
        again = elsewhere.new_page()
        begin(again, study, " rater  ONE")
        again.get_by_role("button", name="Yes, go on").click()
        expect(again.locator("h1")).to_have_text("A: case 2 of 2")

    page.goto("/")
    sign_in(page, KEY)
    page.locator("#studies li", has_text="A rating").get_by_role("button", name="Raters").click()
    expect(page.get_by_role("row", name=re.compile("rater one", re.IGNORECASE))).to_have_text(
        [re.compile("1 of 2")]
    )
    page.on("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Remove Rater One").click()
    expect(page.get_by_role("button", name="Remove Rater One")).to_have_count(0)
    assert service.http.post(f"/v1/studies/{study['id']}/sittings", json={"rater": " "}).status_code == 422


def test_an_old_tab_overwrites_nothing_and_a_case_can_be_gone_back_to(page, service, study):
    page.refusals = (409,)
    old = page.context.new_page()
    for tab in (old, page):
        begin(tab, study, "Two tabs")
        expect(tab.locator("h1")).to_contain_text("case 1")
    rate(page, 4, 3)
    page.get_by_label("Comment on A").fill("first line")
    page.keyboard.press("Enter")
    page.locator(".frame").nth(1).focus()
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_attribute("type", "radio")
    save(page, "case 2")
    rate(old, 1, 1)
    save(old, "case 2")
    expect(old.locator("#trouble")).to_contain_text("rated in another tab")

    page.get_by_role("button", name="Previous case").click()
    expect(page.get_by_label("Comment on A")).to_have_value("first line\n")
    rate(page, 5, 3)
    save(page, "case 2")
    rate(page, 5, 3)
    save(page, "Thank you")
    assert scores(service, study, "Two tabs") == [(False, "3")] * 2 + [(True, "5")] * 2


def test_a_good_link_pasted_over_a_dead_one_opens(page, study):
    page.refusals = (401,)
    page.goto(study["rating_url"][:-12])
    expect(page.locator("h1")).to_contain_text("can't be shown")
    page.goto(study["rating_url"])
    expect(page.get_by_label("Your name")).to_be_visible()
