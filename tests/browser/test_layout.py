"""The viewer on tablets and small laptops."""

import pytest
from playwright.sync_api import expect

from tests.browser.chromium import pane
from tests.browser.conftest import EIGHT_STAINS
from tests.data import DEMO_SLIDE

pytestmark = pytest.mark.browser

SIZES = [(768, 950), (1024, 600), (1180, 820), (1280, 800), (1920, 1080)]
FLAWS = """() => {
  const parts = [...document.querySelectorAll(
    "#title, .caution, #verdicts strong, #doubt-status, .toolbar button, " +
    ".pane .name, .pane .badge, .flag, .readout, .scalebar",
  )].filter((part) => part.checkVisibility() && part.textContent);
  const boxes = parts.map((part) => part.getBoundingClientRect());
  const within = (box, frame) => box.left >= frame.left - 1 && box.right <= frame.right + 1 &&
    box.top >= frame.top - 1 && box.bottom <= frame.bottom + 1;
  const overlap = (one, other) => Math.min(one.right, other.right) - Math.max(one.left, other.left) > 1 &&
    Math.min(one.bottom, other.bottom) - Math.max(one.top, other.top) > 1;
  return parts.filter((part, index) => part.scrollWidth > part.clientWidth + 1 && part.clientWidth > 0 ||
    !within(boxes[index], new DOMRect(0, 0, innerWidth, innerHeight)) ||
    !within(boxes[index], (part.closest(".view, header") ?? document.body).getBoundingClientRect()) ||
    !part.matches("#verdicts *") && boxes.some((box, other) => other !== index && overlap(box, boxes[index])),
  ).map((part) => part.textContent);
}"""


@pytest.fixture(scope="module", params=["two", "eight"])
def crowded(request, service):
    model, stains = ("atlas@3", ["CAM5.2", "Giemsa"]) if request.param == "two" else ("many", EIGHT_STAINS)
    fields = {"metadata.accession": "S27-0001042-LONG", "metadata.slide": "A1 level 2"}
    return service.run(
        DEMO_SLIDE, model=model, stains=stains, region="600,500,1000,1000", qc="warn", **fields
    )


@pytest.mark.parametrize(("width", "height"), SIZES)
def test_by_touch_nothing_is_cut_or_covered_and_every_stain_can_be_reached(browser, crowded, width, height):
    with browser.new_context(viewport={"width": width, "height": height}, has_touch=True) as context:
        page = context.new_page()
        page.goto(crowded["viewer_url"])
        page.get_by_role("radio", name="Confidence").tap()
        page.get_by_role("button", name="Next doubtful region").tap()
        expect(page.locator("#doubt-status")).not_to_be_empty()
        for stain in crowded["stains"]:
            if not pane(page, stain).is_visible():
                page.locator("#pane-choice").get_by_role("button", name=stain, exact=True).tap()
            pane(page, stain).locator(".view").tap()
            expect(pane(page, stain).locator(".readout")).to_contain_text(": ")
            expect(pane(page, "H&E")).to_be_visible()
            assert page.evaluate(FLAWS) == []
