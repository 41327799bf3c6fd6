import json
import shutil

import cv2
import numpy as np
import pytest

from polystain.geometry import Region
from polystain.slides.open import open_slide
from polystain.slides.view import View
from polystain_models.weights import untrained_bundle
from tests.browser.chromium import chromium
from tests.data import DEMO_SLIDE, ROOT
from tests.service.harness import Service
from tests.service.slides import tissue, write_slide

EIGHT_STAINS = ["AE1/AE3", "α-SMA", "May-Grünwald-Giemsa", "Ki67", "CD3", "CD20", "Masson trichrome", "PAS"]


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """Three small ones that differ."""
    folder = tmp_path_factory.mktemp("slides")
    return [write_slide(folder / f"scan{x}.tif", x) for x in (800, 900, 1000)]


@pytest.fixture(scope="module")
def not_he(tmp_path_factory):
    """Tissue in green and brown, at 0.5 µm/px."""
    path = tmp_path_factory.mktemp("slides") / "other.png"
    cv2.imwrite(str(path), tissue(768)[..., [1, 0, 2]])
    return path


@pytest.fixture(scope="module")
def models(tmp_path_factory, small_bundle):
    """Besides `small`: `many`, with eight stains, and atlas@3, which doesn't know skin."""
    folder = tmp_path_factory.mktemp("models")
    shutil.copytree(small_bundle, folder / "small")
    shutil.copytree(ROOT / "tests" / "released" / "atlas-3", folder / "atlas-3")
    untrained_bundle(folder / "many", "many", "compact", EIGHT_STAINS)
    return folder


@pytest.fixture(scope="module")
def service(tmp_path_factory, models):
    with Service(tmp_path_factory.mktemp("service"), models) as running:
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
    options = ("--model", "small", "--mpp", 1, "--cases", 2, "--json")
    return json.loads(service.cli("rating", "create", dataset, *options).stdout)


@pytest.fixture(scope="module")
def serial_study(service, dataset, tmp_path_factory):
    """Its real stain lies a few cells away from the H&E, as on a consecutive section."""
    folder = shutil.copytree(dataset, tmp_path_factory.mktemp("serial") / "A")
    for path in (folder / "valB").iterdir():
        cv2.imwrite(str(path), np.roll(cv2.imread(str(path)), 15, 0))
    options = ("--model", "small", "--mpp", 1, "--cases", 2, "--name", "Serial sections", "--json")
    return json.loads(service.cli("rating", "create", folder, *options).stdout)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, service):
    """Fails its test on any console error or request to another host. A test that provokes a refusal says so
    by setting `page.refusals` to the statuses, or the words of the errors, that it expects."""
    context = browser.new_context(viewport={"width": 1280, "height": 800}, base_url=service.url)
    page = context.new_page()
    page.refusals = ()
    errors, requests = [], []
    context.on("console", lambda message: message.type == "error" and errors.append(message.text))
    context.on("weberror", lambda error: errors.append(error.error.stack))
    context.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    yield page
    context.close()
    expected = [f"status of {each}" if isinstance(each, int) else each for each in page.refusals]
    assert [error for error in errors if not any(each in error for each in expected)] == []
    assert [url for url in requests if not url.startswith(f"{service.url}/")] == []
