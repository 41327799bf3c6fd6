import csv
import io
import re
from urllib.parse import parse_qsl, urlsplit

import cv2
import numpy as np
import pytest
import tifffile
from playwright.sync_api import expect

from tests.browser.chromium import pane, seen, sign_in
from tests.data import DEMO_SLIDE
from tests.service.harness import KEY, eventually

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=console.error(1)><b>bold</b>"


def position(page):
    """From the address: x and y in the slide's pixels, and µm per screen pixel."""
    fields = dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))
    return tuple(float(fields[name]) for name in ("x", "y", "mpp")) if "x" in fields else None


def moved(page, action):
    before = position(page)
    action()
    return eventually(lambda: (now := position(page)) != before and now)


def open_at(page, job, x=1200, y=1200, mpp=0.5):
    page.goto(f"{job['viewer_url']}&x={x}&y={y}&mpp={mpp}")
    pane(page, "H&E").wait_for()


def layer(service, job, name):
    return tifffile.imread(io.BytesIO(service.http.get(f"/v1/jobs/{job['id']}/files/{name}").content))


def shows(page, name, pixels, job):
    """Whether the pane shows these pixels of the job, at the position that the address states."""
    found, (x, y, mpp), area = seen(page, name), position(page), job["report"]["region"]
    height, width, _ = found.shape
    centre = (np.array([x - area["x"], y - area["y"]])) * pixels.shape[1] / area["width"]
    shift = centre - (np.array([width, height]) - 1) / 2 * mpp - 0.5
    matrix = np.column_stack([np.eye(2) * mpp, shift])
    expected = cv2.warpAffine(pixels, matrix, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    # The address rounds to whole slide pixels and a screenshot to whole screen pixels, hence 2 px of play.
    found, expected = middle(found, 92), middle(expected, 90).astype(np.float32)
    likeness = cv2.matchTemplate(found, expected, cv2.TM_CCOEFF_NORMED).max()
    return likeness > 0.9 and abs(found.mean((0, 1)) - expected.mean((0, 1))).max() < 4


def middle(pixels, reach):
    y, x = pixels.shape[0] // 2, pixels.shape[1] // 2
    return np.ascontiguousarray(pixels[y - reach : y + reach, x - reach : x + reach])


@pytest.fixture(scope="module")
def atlas_job(service):
    """On skin, which the model does not know: CAM5.2 is withheld, and the others have low confidence."""
    return service.run(DEMO_SLIDE, model="atlas", stains="CAM5.2,PAS,Giemsa", region="600,500,1400,2000")


def test_the_panes_show_the_same_place_after_a_pan_and_a_zoom(page, service, atlas_job):
    files = {"H&E": "INPUT-HE.tif", "PAS": "VIRTUAL-PAS.tif", "Giemsa": "VIRTUAL-Giemsa.tif"}
    pixels = {name: layer(service, atlas_job, file) for name, file in files.items()}

    def all_agree():
        page.mouse.move(0, 0)
        eventually(lambda: all(shows(page, name, pixels[name], atlas_job) for name in files))

    def drag():
        pane(page, "PAS").locator(".view").hover()
        box = pane(page, "PAS").locator(".view").bounding_box()
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] / 2 - 60, box["y"] + box["height"] / 2 - 80, steps=4)
        page.mouse.up()

    def scroll():
        pane(page, "H&E").locator(".view").hover()
        page.mouse.wheel(0, -100)

    open_at(page, atlas_job, mpp=0.7)
    all_agree()
    assert moved(page, drag) == pytest.approx((1200 + 84, 1200 + 112, 0.7), abs=3)
    all_agree()
    assert moved(page, scroll)[2] == pytest.approx(0.5, abs=0.01)
    all_agree()
    before = position(page)
    assert moved(page, lambda: page.keyboard.press("ArrowDown"))[1] > before[1]
    page.reload()
    all_agree()
    page.set_viewport_size({"width": 820, "height": 1180})
    all_agree()

    bar = pane(page, "PAS").locator(".scalebar")
    microns = float(bar.inner_text().removesuffix(" µm"))
    assert bar.bounding_box()["width"] * position(page)[2] == pytest.approx(microns, rel=0.01)


def test_a_flip_shows_the_he_in_place_and_says_so(page, service, atlas_job):
    open_at(page, atlas_job)
    expect(pane(page, "PAS").locator("h2")).to_contain_text("VIRTUAL")
    for file, badge in (("INPUT-HE.tif", "SCAN"), ("VIRTUAL-PAS.tif", "VIRTUAL")):
        page.keyboard.press("f")
        expect(pane(page, "PAS").locator(".badge")).to_have_text(badge)
        pixels = layer(service, atlas_job, file)
        eventually(lambda pixels=pixels: shows(page, "PAS", pixels, atlas_job))


def test_an_overlay_shows_the_maps_values_up_to_the_threshold(page, service, atlas_job):
    # The centre of the cell in column 18 and row 22.
    open_at(page, atlas_job, x=600 + round(18.5 * 16 / 0.499), y=500 + round(22.5 * 16 / 0.499))
    page.get_by_role("radio", name="Realism").check()
    expect(page.locator("#legend")).to_contain_text("A wrong stain can look entirely real")
    level = int(layer(service, atlas_job, "VIRTUAL-PAS-realism.tif")[22, 18])
    pane(page, "H&E").locator(".view").hover()
    expect(pane(page, "PAS").locator(".readout")).to_have_text(f"Realism: {(level - 2) / 253:.2f}")

    page.mouse.move(0, 0)
    page.get_by_label("Opacity").fill("1")
    viridis = cv2.applyColorMap(np.uint8([[level]]), cv2.COLORMAP_VIRIDIS)[0, 0, ::-1]

    def centre_is_coloured():
        found = seen(page, "PAS")
        return abs(found[found.shape[0] // 2, found.shape[1] // 2] - viridis).max() < 8

    eventually(centre_is_coloured)
    page.get_by_label("Only below").fill("0.05")
    eventually(lambda: not centre_is_coloured())
    page.get_by_role("radio", name="Confidence").check()
    expect(pane(page, "Giemsa").locator("option:checked")).to_have_text("Confidence")


def test_verdicts_are_stated_and_doubts_visited_from_the_lowest(page, service, atlas_job):
    open_at(page, atlas_job)
    for stain in atlas_job["report"]["stains"]:
        expect(page.locator("#verdicts")).to_contain_text(stain["reason"] or stain["name"])
    expect(page.locator("#verdicts")).to_contain_text("CAM5.2 withheld")
    expect(page.get_by_role("img", name=re.compile("accepted band"))).to_be_visible()
    expect(pane(page, "CAM5.2").locator(".badge")).to_have_text("WITHHELD")

    doubts = service.http.get(f"/v1/jobs/{atlas_job['id']}/files/VIRTUAL-doubtful.geojson").json()["features"]
    lowest = min(doubts, key=lambda doubt: doubt["properties"]["measurements"]["confidence"])
    centre = np.mean(lowest["geometry"]["coordinates"][0][:4], axis=0)
    assert moved(page, lambda: page.keyboard.press("n"))[:2] == pytest.approx(centre, abs=2)
    expect(page.locator("#doubt-status")).to_contain_text(f"1 of {len(doubts)}:")

    page.keyboard.press("3")
    expect(pane(page, "PAS")).to_be_hidden()
    page.keyboard.press("n")
    expect(page.locator("#doubt-status")).to_contain_text("Giemsa")
    page.keyboard.press("3")
    expect(pane(page, "PAS")).to_be_visible()


def test_a_rejected_job_opens_on_its_quality_map(page, service):
    job = service.finished(
        service.submit(DEMO_SLIDE, model="atlas", stains="CAM5.2", region="800,800,800,800")
    )
    assert job["error"]["code"] == "qc_rejected"
    open_at(page, job)
    expect(page.locator("#verdicts")).to_contain_text("CAM5.2 withheld")
    pane(page, "H&E").locator(".view").hover()
    expect(page.locator(".readout")).to_have_text(re.compile(r"Scan quality: [01]\.\d\d"))


def test_tissue_that_could_not_be_read_is_hatched(page, service, tmp_path):
    data = bytearray(DEMO_SLIDE.read_bytes())
    with tifffile.TiffFile(DEMO_SLIDE) as tiff:
        first = tiff.pages.first
        index = 5 * first.chunked[1] + 5
        start, length, side = first.dataoffsets[index], first.databytecounts[index], first.tilewidth
    data[start : start + length] = bytes(length)
    (tmp_path / "damaged.svs").write_bytes(data)
    open_at(page, service.run(tmp_path / "damaged.svs"), x=5.5 * side, y=5.5 * side, mpp=0.125)

    def striped():
        patch = seen(page, "A")[200:300, 200:300].mean(2)
        return patch.std() > 30 and abs(patch[10:] - patch[:-10]).max() < 2

    eventually(striped)
    expect(page.locator("#verdicts")).to_contain_text("not stained")


def test_feedback_is_left_by_keyboard_and_shown_and_exported_as_text(page, service):
    job = service.run(DEMO_SLIDE, region="800,800,800,800", **{"metadata.accession": MARKUP})
    open_at(page, job)
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.keyboard.press("p")
    sign_in(page, KEY)
    expect(page.get_by_label("About")).to_be_focused()
    for key in ["Tab", "ArrowRight", "Tab", "Tab", "Space", "Tab", "Tab", "Tab"]:
        page.keyboard.press(key)
    page.keyboard.type(f"={MARKUP}")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#notes .comment")).to_have_text(f"={MARKUP}")

    with page.expect_download() as download:
        page.get_by_role("button", name="Export as CSV").click()
    (row,) = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert (row["comment"], row["stain"], row["rating"], row["tags"]) == (
        f"'={MARKUP}",
        "A",
        "2",
        "false_negative",
    )
    assert int(row["x"]) + int(row["width"]) / 2 == pytest.approx(1200, abs=1)

    page.get_by_role("button", name="Details").click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert page.locator("b, img[src=x]").count() == 0
    with page.expect_download() as download:
        page.get_by_role("link", name="VIRTUAL-A.tif").click()
    assert tifffile.imread(download.value.path()).shape == (399, 399, 3)


def test_a_drag_outlines_the_region_of_a_note_and_does_not_pan(page, service, job):
    page.goto(f"/view/{job['id']}#x=1200&y=1200&mpp=0.499")
    sign_in(page, KEY)
    page.get_by_role("button", name="Pin a region").click()
    box = pane(page, "B").locator(".view").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 80, y - 50, steps=3)
    page.mouse.up()
    page.get_by_label("Artefact").check()
    page.get_by_role("button", name="Save note").click()
    expect(page.locator("#notes")).to_contain_text("Artefact")
    note = service.http.get(f"/v1/jobs/{job['id']}/feedback").json()["data"][-1]
    assert note["stain"] == "B"
    assert note["region"] == pytest.approx({"x": 1200, "y": 1150, "width": 80, "height": 50}, abs=2)

    page.get_by_role("button", name="Share").click()
    link = page.get_by_label("Link").input_value()
    assert link.startswith(job["viewer_url"]) and "x=1200&y=1200" in link and KEY not in link


def test_a_broken_link_says_so(page, job):
    page.refusals = (401,)
    page.goto(job["viewer_url"][:-12])
    expect(page.locator("#message")).to_contain_text("This link is incomplete")
