"""The system's Chromium under Playwright, and reading what a page shows."""

import shutil
from contextlib import contextmanager

import imagecodecs
import numpy as np

from tests.service.harness import eventually

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    path = shutil.which("chromium")
    assert path, "chromium is not on PATH; on Debian, apt-get install chromium"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    page.get_by_label("API key").wait_for(state="detached")


def pane(page, name):
    return page.locator(f'[data-pane="{name}"]')


def seen(page, name):
    """A pane's pixels, as on the screen."""
    return imagecodecs.png_decode(pane(page, name).locator(".view").screenshot())[..., :3].astype(np.float32)


def lose_reply(page, url, method):
    """The next such request reaches the service, and its reply never comes back."""
    lost = []

    def handle(route):
        if route.request.method != method or lost:
            return route.fallback()
        lost.append(route.fetch())
        return route.abort()

    page.route(url, handle)
    return lost


def until(page, condition):
    """Like `eventually`, but the page's routes and events are served meanwhile."""
    return eventually(lambda: page.wait_for_timeout(50) or condition(), pause=0)


def choose(page, *paths, accessions=(), labels=()):
    page.locator("#file").set_input_files(paths)
    for label, values in (("Accession number", accessions), ("Slide label", labels)):
        for number, value in enumerate(values):
            page.locator("#drafts").get_by_label(label).nth(number).fill(value)


def start_staining(page, stain="B"):
    page.get_by_label("Model", exact=True).select_option(label="small, version 0 (untrained)")
    for box in page.locator("#stains input").all():
        box.set_checked(box.get_attribute("value") == stain)
    page.get_by_role("button", name="Start staining").click()


def rate(page, score_of_real=5, score_of_virtual=2):
    """Scores the case on the page. The real stain of the tests' dataset has no red."""
    for card in page.locator(".candidates > div").all():
        red = imagecodecs.png_decode(card.locator("img").screenshot())[..., 0].mean()
        card.get_by_label(str(score_of_real if red < 30 else score_of_virtual), exact=True).check()
