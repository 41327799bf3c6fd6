"""`polystain view`, on what `polystain run` wrote."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from tests.browser.chromium import pane, seen, until
from tests.service.harness import POLYSTAIN


@pytest.fixture(scope="module")
def cohort(tmp_path_factory, slides, small_bundle):
    folder = tmp_path_factory.mktemp("cohort")
    for name, slide in zip(("P1", "P2"), slides, strict=False):
        (folder / "in" / name).mkdir(parents=True)
        shutil.copy(slide, folder / "in" / name / "HE.tif")
    (folder / "in" / "cut.tif").write_bytes(slides[0].read_bytes()[:500])
    subprocess.run(
        [*POLYSTAIN, "run", folder / "in", "--stains", "A", "--model", small_bundle, "-o", folder / "out"]
    )
    return folder / "out"


@contextmanager
def viewing(folder):
    with subprocess.Popen([*POLYSTAIN, "view", folder], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.terminate()


@pytest.mark.browser
def test_a_cohort_is_listed_and_a_result_opens_in_the_viewer(browser, cohort):
    with viewing(cohort) as link, browser.new_context() as context:
        page = context.new_page()
        page.goto(link)
        expect(page.locator("#results strong")).to_have_text(["P1/HE", "P2/HE", "cut"])
        expect(page.locator("#results .failure")).not_to_be_empty()
        page.get_by_role("link", name="Open P2/HE").click()
        expect(page.locator("h1")).to_have_text("P2/HE")
        until(page, lambda: seen(page, "H&E").mean() > 120)
        expect(pane(page, "A").locator(".badge")).to_have_text("VIRTUAL")
        expect(page.locator("#trouble")).to_be_empty()
        page.get_by_role("link", name="All slides").click()
        expect(page.locator("#results li")).to_have_count(3)


@pytest.mark.browser
def test_a_result_without_its_he_opens_by_itself(browser, slides, small_bundle, tmp_path):
    subprocess.run(
        [*POLYSTAIN, "run", slides[0], "--stains", "A", "--model", small_bundle, "--no-he", "-o", tmp_path],
        check=True,
    )
    with viewing(tmp_path) as link, browser.new_context() as context:
        page = context.new_page()
        page.goto(link)
        expect(page.locator(".pane .name")).to_have_text(["A"])
        expect(page.locator("#overview")).to_have_attribute("src", re.compile("blob:"))


@pytest.mark.slow
def test_only_the_link_reads_and_a_replaced_result_is_never_shown_under_the_old_one(cohort, tmp_path):
    folder = shutil.copytree(cohort / "P1" / "HE", tmp_path / "result")
    with viewing(folder) as link, httpx.Client(trust_env=False) as client:
        page, token = link.split("#token=")
        assert page.startswith("http://127.0.0.1:")
        job = page.replace("/view/", "/v1/jobs/")
        tile = f"{job}/layers/A_files/7/0_0.jpeg"
        assert [client.get(each).status_code for each in (job, tile, f"{job}/files/report.json")] == [401] * 3
        client.headers["Authorization"] = f"Bearer {token}"
        assert client.get(tile).status_code == 200 and client.delete(job).status_code == 405
        (folder / "private.txt").write_text("not a result")
        assert client.get(f"{job}/files/private.txt").status_code == 404
        shutil.copytree(cohort / "P2" / "HE", folder, dirs_exist_ok=True)
        assert client.get(tile).status_code == 404
    refused = subprocess.run([*POLYSTAIN, "view", tmp_path / "nothing"], capture_output=True, text=True)
    assert (
        refused.returncode == 1
        and "holds no result" in refused.stderr
        and not (tmp_path / "nothing").exists()
    )
