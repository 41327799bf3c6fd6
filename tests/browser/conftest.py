import json

import cv2
import pytest

from polystain.geometry import Region
from polystain.slides.open import open_slide
from polystain.slides.view import View
from tests.browser.chromium import chromium
from tests.data import DEMO_SLIDE
from tests.service.harness import Service


@pytest.fixture(scope="module")
def service(tmp_path_factory, small_bundle):
    with Service(tmp_path_factory.mktemp("service"), small_bundle.parent) as running:
        yield running


@pytest.fixture(scope="module")
def job(service):
    """A region, so that the slide plane and the model plane differ in origin as well as in scale."""
    return service.run(DEMO_SLIDE, stains="A,B", region="600,500,1200,1400")


@pytest.fixture(scope="module")
def stranger(service):
    """A client with another project's key."""
    return service.client(service.new_project("other")["key"])


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Three held-out pairs of stain A. The "real stain" is the H&E in pure green, which no model gives."""
    folder = tmp_path_factory.mktemp("dataset") / "A"
    with open_slide(DEMO_SLIDE, None) as slide:
        patches = [View(slide, 1.0).read(Region(450, y, 192, 192)).rgb for y in (400, 600, 800)]
    for side, channels in (("valA", (1, 1, 1)), ("valB", (0, 1, 0))):
        (folder / side).mkdir(parents=True)
        for number, rgb in enumerate(patches):
            cv2.imwrite(
                str(folder / side / f"patch{number}.jpg"), (rgb * channels).astype("uint8")[..., ::-1]
            )
    return folder


@pytest.fixture(scope="module")
def study(service, dataset):
    options = ("--model", "small", "--mpp", 1, "--cases", 2, "--url", service.url, "--json")
    return json.loads(service.cli("rating", "create", dataset, *options).stdout)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, service):
    """Fails its test on any console error or request to another host. A test that provokes a refusal says so
    by setting `page.refusals` to the statuses that it expects."""
    context = browser.new_context(viewport={"width": 1280, "height": 800}, base_url=service.url)
    page = context.new_page()
    page.refusals = ()
    errors, requests = [], []
    context.on("console", lambda message: message.type == "error" and errors.append(message.text))
    context.on("weberror", lambda error: errors.append(error.error.stack))
    context.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    yield page
    context.close()
    assert [e for e in errors if not any(f"status of {status}" in e for status in page.refusals)] == []
    assert [url for url in requests if not url.startswith(f"{service.url}/")] == []
