"""The system's Chromium under Playwright, and reading what a page shows."""

import shutil
from contextlib import contextmanager

import imagecodecs
import numpy as np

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
