import csv
import io
import re
from urllib.parse import parse_qsl, urlsplit

import cv2
import numpy as np
import pytest
import tifffile
from playwright.sync_api import expect

from tests.browser.chromium import lose_reply, pane, seen, sign_in, until
from tests.data import DEMO_SLIDE
from tests.service.harness import KEY, Receiver, eventually
from tests.service.slides import LONG_JOB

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
    return service.run(DEMO_SLIDE, model="atlas", stains="panCK,CD3", region="600,500,1400,2000", qc="warn")


@pytest.fixture(scope="module")
def doubted_job(service):
    """atlas@3 doesn't know skin, and the errors of its Giemsa were never measured."""
    return service.run(
        DEMO_SLIDE, model="atlas@3", stains="CAM5.2,Giemsa", region="600,500,1400,2000", qc="warn"
    )


def test_the_panes_show_the_same_place_after_a_pan_and_a_zoom(page, service, atlas_job):
    files = {"H&E": "INPUT-HE.tif", "panCK": "VIRTUAL-panCK.tif", "CD3": "VIRTUAL-CD3.tif"}
    pixels = {name: layer(service, atlas_job, file) for name, file in files.items()}

    def all_agree():
        page.mouse.move(0, 0)
        eventually(lambda: all(shows(page, name, pixels[name], atlas_job) for name in files))

    def drag():
        pane(page, "panCK").locator(".view").hover()
        box = pane(page, "panCK").locator(".view").bounding_box()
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
    assert moved(page, page.locator("#navigator").click)[:2] == pytest.approx((1300, 1500), abs=20)
    page.reload()
    all_agree()
    page.set_viewport_size({"width": 820, "height": 1180})
    all_agree()

    bar = pane(page, "panCK").locator(".scalebar")
    microns = float(bar.inner_text().removesuffix(" µm"))
    assert bar.bounding_box()["width"] * position(page)[2] == pytest.approx(microns, rel=0.01)


def test_a_flip_shows_the_he_in_place_and_says_so(page, service, atlas_job):
    open_at(page, atlas_job)
    expect(pane(page, "panCK").locator("h2")).to_contain_text("VIRTUAL")
    for file, badge in (("INPUT-HE.tif", "SCAN"), ("VIRTUAL-panCK.tif", "VIRTUAL")):
        page.keyboard.press("f")
        expect(pane(page, "panCK").locator(".badge")).to_have_text(badge)
        pixels = layer(service, atlas_job, file)
        eventually(lambda pixels=pixels: shows(page, "panCK", pixels, atlas_job))


def test_an_overlay_shows_the_maps_values_up_to_the_threshold(page, service, atlas_job):
    # The centre of the cell in column 18 and row 22.
    open_at(page, atlas_job, x=600 + round(18.5 * 16 / 0.499), y=500 + round(22.5 * 16 / 0.499))
    page.get_by_role("radio", name="Realism").check()
    expect(page.locator("#legend")).to_contain_text("A wrong stain can look entirely real")
    level = int(layer(service, atlas_job, "VIRTUAL-panCK-realism.tif")[22, 18])
    pane(page, "H&E").locator(".view").hover()
    expect(pane(page, "panCK").locator(".readout")).to_have_text(f"Realism: {(level - 2) / 253:.2f}")

    page.mouse.move(0, 0)
    page.get_by_label("Opacity").fill("1")
    page.get_by_label("Colours").select_option("viridis")
    viridis = cv2.applyColorMap(np.uint8([[level]]), cv2.COLORMAP_VIRIDIS)[0, 0, ::-1]

    def centre_is_coloured():
        found = seen(page, "panCK")
        return abs(found[found.shape[0] // 2, found.shape[1] // 2] - viridis).max() < 8

    eventually(centre_is_coloured)
    page.get_by_label("Only below").fill("0.05")
    eventually(lambda: not centre_is_coloured())
    page.get_by_role("radio", name="Confidence").check()
    expect(pane(page, "CD3").locator("option:checked")).to_have_text("Confidence")


def test_doubt_is_yellow_and_the_legend_says_what_each_map_measures(page, doubted_job):
    open_at(page, doubted_job)
    plain = until(
        page, lambda: (found := middle(seen(page, "Giemsa"), 60)).std() > 10 and found.mean((0, 1)).tolist()
    )
    page.get_by_role("radio", name="Confidence").click()
    expect(page.locator("#meanings")).to_contain_text("errors were never measured")
    expect(pane(page, "Giemsa").locator("option:checked")).to_have_text("Plausibility")
    expect(pane(page, "CAM5.2").locator("option:checked")).to_have_text("Confidence")
    red, green, blue = until(
        page, lambda: (now := middle(seen(page, "Giemsa"), 60).mean((0, 1)))[2] < plain[2] / 2 and [*now]
    )
    assert min(red, green) > 2 * blue and green > plain[1]

    before = until(page, lambda: position(page))
    assert moved(page, lambda: page.keyboard.press("ArrowRight"))[0] > before[0]
    expect(page.get_by_role("radio", name="Confidence")).to_be_checked()


def test_the_positive_area_lies_where_the_mask_has_it(page, service, atlas_job):
    mask = layer(service, atlas_job, "VIRTUAL-panCK-positive.tif")
    for inside, word in ((mask, "yes"), (255 - mask, "no")):
        y, x = np.unravel_index(
            cv2.distanceTransform(np.pad(inside, 1), cv2.DIST_L2, 3)[1:-1, 1:-1].argmax(), mask.shape
        )
        page.goto("about:blank")
        open_at(
            page, atlas_job, 600 + (x + 0.5) * 1400 / mask.shape[1], 500 + (y + 0.5) * 2000 / mask.shape[0]
        )
        page.get_by_role("radio", name="Positive").check()
        pane(page, "H&E").locator(".view").hover()
        expect(pane(page, "panCK").locator(".readout")).to_have_text(f"Positive area: {word}")
        page.mouse.move(0, 0)
        red, _, blue = middle(seen(page, "panCK"), 2).mean((0, 1))
        assert (blue > red + 100) == (word == "yes")


def test_verdicts_are_stated_and_doubts_visited_worst_first(page, service, doubted_job):
    open_at(page, doubted_job)
    expect(page.locator("#verdicts")).to_contain_text("CAM5.2, Giemsa may be wrong: unusual colour")
    expect(pane(page, "Giemsa").locator(".flag")).to_have_text("May be wrong: unusual colour")
    page.get_by_role("button", name="Read why").click()
    for stain in doubted_job["report"]["stains"]:
        expect(page.get_by_role("dialog")).to_contain_text(stain["reason"])
    expect(page.get_by_role("dialog").get_by_role("img", name=re.compile("accepted band"))).to_be_visible()
    page.keyboard.press("Escape")

    doubts = service.http.get(f"/v1/jobs/{doubted_job['id']}/files/VIRTUAL-doubtful.geojson").json()[
        "features"
    ]
    worst = max(
        doubts, key=lambda each: (m := each["properties"]["measurements"])["area_mm2"] * (1 - m["confidence"])
    )
    ring = np.array(worst["geometry"]["coordinates"][0])
    until(page, lambda: position(page))
    assert moved(page, lambda: page.keyboard.press("n"))[:2] == pytest.approx(
        (ring.min(0) + ring.max(0)) / 2, abs=2
    )
    expect(page.locator("#doubt-status")).to_contain_text(f"1 of {len(doubts)}:")
    assert len(doubts) < 20

    page.keyboard.press("2")
    expect(pane(page, "CAM5.2")).to_be_hidden()
    page.keyboard.press("n")
    expect(page.locator("#doubt-status")).to_contain_text("Giemsa")
    page.get_by_role("button", name="Clear the mark").click()
    expect(page.locator("#doubt-status")).to_be_empty()


def test_a_job_without_a_stain_says_what_happened_why_and_what_to_do(page, service, not_he):
    job = service.finished(
        service.submit(DEMO_SLIDE, model="atlas@3", stains="CAM5.2", region="800,800,800,800")
    )
    assert job["error"]["code"] == "qc_rejected"
    open_at(page, job)
    for words in ("CAM5.2 withheld: unusual colour", "No stain was delivered", "Restain or rescan"):
        expect(page.locator("#verdicts").get_by_text(words)).to_be_visible()
    pane(page, "H&E").locator(".view").hover()
    expect(page.locator(".readout")).to_have_text(re.compile(r"Scan quality: [01]\.\d\d"))

    green = service.submit(not_he, model="atlas", stains="panCK", mpp="0.5")
    open_at(page, service.finished(green))
    expect(page.locator("#verdicts")).to_contain_text("panCK withheld: failed QC")
    expect(page.locator("#verdicts")).not_to_contain_text(re.compile("unfamiliar|Deliver doubtful"))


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


def outline(page, name, across, down):
    box = pane(page, name).locator(".view").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + across, y + down, steps=3)
    page.mouse.up()


def test_a_note_is_saved_once_with_what_the_person_chose(page, service, slides):
    page.refusals = ("ERR_FAILED",)
    job = service.run(DEMO_SLIDE, stains="A,B", region="600,500,1200,1400")
    page.goto(f"/view/{job['id']}#x=1200&y=1200&mpp=0.499")
    sign_in(page, KEY)
    page.get_by_role("button", name="Pin a region").click()
    page.get_by_label("About").select_option("B")
    outline(page, "A", 30, 30)
    outline(page, "H&E", 80, 50)
    page.get_by_role("button", name="Pin a region").click()
    page.get_by_label("Comment").fill("Kept through Esc")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Go on with the note").click()
    lose_reply(page, "**/feedback", "POST")
    page.get_by_role("button", name="Save note").click()
    expect(page.locator("#note-problem")).to_contain_text("can't be reached")
    page.get_by_role("button", name="Save note").click()
    expect(page.locator("#notes li")).to_have_count(1)

    page.goto(f"/view/{job['id']}#x=600&y=1200&mpp=0.1")
    pane(page, "A").locator(".view").hover()
    outline(page, "A", 150, 0)  # which pans the slide out of the middle
    until(page, lambda: page.wait_for_timeout(600) or True)
    page.get_by_role("button", name="Pin a region").click()
    page.get_by_label("Artefact").check()
    page.get_by_role("button", name="Save note").click()
    expect(page.locator("#notes li")).to_have_count(2)
    first, second = service.http.get(f"/v1/jobs/{job['id']}/feedback").json()["data"]
    assert (first["stain"], first["comment"]) == ("B", "Kept through Esc")
    assert first["region"] == pytest.approx({"x": 1200, "y": 1200, "width": 80, "height": 50}, abs=2)
    assert second["region"] is None or second["region"]["x"] == 600


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("**/feedback", "The notes did not load"),
        ("**/*confidence_files/**", "A map did not load"),
        ("**/VIRTUAL-A_files/**", "Part of a picture"),
    ],
)
def test_what_did_not_load_is_said_until_it_has(page, job, url, words):
    page.refusals = ("ERR_FAILED", "failed to load")
    page.route(url, lambda route: route.abort())
    open_at(page, job)
    page.get_by_role("radio", name="Confidence").check()
    expect(page.locator("#trouble")).to_contain_text(words)
    if "notes" in words:
        expect(page.locator("#no-notes")).to_be_hidden()
    if "map" in words:
        expect(pane(page, "A").locator(".readout")).to_contain_text("did not load")
    page.unroute(url)
    expect(page.locator("#trouble")).to_be_empty()
    expect(pane(page, "A").locator(".readout")).to_be_empty()


def test_progress_is_not_frozen_by_a_stopped_service_and_a_deleted_job_is_called_so(page, service):
    page.refusals = ("ERR_FAILED", 404)
    job = service.submit(DEMO_SLIDE, **LONG_JOB)
    page.goto(job["viewer_url"])
    expect(page.locator("#message")).to_contain_text("%")
    page.route("**/v1/**", lambda route: route.abort())
    expect(page.locator("#trouble")).to_contain_text("can't be reached")
    expect(page.locator("#message")).not_to_contain_text("%")
    service.http.delete(f"/v1/jobs/{job['id']}")
    page.unroute("**/v1/**")
    expect(page.locator("#message")).to_contain_text("It has been deleted")


def test_a_good_link_over_a_broken_one_opens_and_is_shared_with_what_is_seen(page, job):
    page.refusals = (401,)
    page.goto(job["viewer_url"][:-12])
    expect(page.locator("#message")).to_contain_text("This link is incomplete")
    open_at(page, job)
    page.keyboard.press("2")
    page.get_by_role("radio", name="Realism").check()
    page.get_by_role("button", name="Share").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"until .*20\d\d"))
    link = page.get_by_label("Link").input_value()
    assert link.startswith(job["viewer_url"]) and "x=1200&y=1200" in link
    other = page.context.new_page()
    other.goto(link)
    expect(pane(other, "B").locator("option:checked")).to_have_text("Realism")
    expect(pane(other, "A")).to_be_hidden()
    other.get_by_role("button", name="Details").click()
    with other.expect_download() as download:
        other.get_by_role("link", name="report.json").click()
    assert '"synthetic": true' in download.value.path().read_text()


def test_copying_in_a_frame_gives_advice_and_no_raw_error(browser, job):
    lims = f'<iframe src="{job["viewer_url"]}" width="1200" height="700"></iframe>'.encode()
    with (
        Receiver(lambda _: (200, {"Content-Type": "text/html"}, lims)) as host,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(host.url)
        frame = page.frame_locator("iframe")
        frame.get_by_role("button", name="Share").click()
        frame.get_by_role("button", name="Copy").click()
        expect(frame.get_by_role("dialog")).to_contain_text("Copy it with Ctrl+C")
