import cv2
import numpy as np
import pytest

from polystain import PolystainError, tissue
from polystain.geometry import Region
from polystain.slides.open import array_slide, open_slide
from polystain.slides.view import View
from polystain.tissue import Survey, survey, tissue_cells
from tests.data import reference
from tests.slides import samples

PIECE = Region(384, 256, 256, 256)


def surveyed(rgb):
    return survey(View(array_slide(rgb, 1.0), 1.0))


def pale(rgb, strength):
    return (samples.GLASS * (rgb / samples.GLASS) ** strength).astype(np.uint8)


def fat(membrane=(225, 165, 205), width=2):
    rgb = samples.glass(256, 256)
    for y in range(0, 300, 60):
        for x in range(y % 120 // 2, 300, 68):
            cv2.circle(rgb, (x, y), 35, membrane, width)
    return rgb


KINDS = {
    "ordinary": lambda: samples.tissue(256, 256),
    "pale": lambda: pale(samples.tissue(256, 256), 0.12),
    "featureless stroma": lambda: samples.glass(256, 256, (238, 215, 232)),
    "fat": fat,
}
# The middle of a fat cell is bare glass, and may lie out of the fine mask's reach.
COVERED = dict.fromkeys(KINDS, 0.99) | {"fat": 0.95}


def on_glass(piece, colour=samples.GLASS):
    rgb = samples.glass(1024, 768)
    rgb[PIECE.slices] = piece
    return (rgb * (np.array(colour) / samples.GLASS)).astype(np.uint8)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("colour", [samples.GLASS, (205, 205, 208), (240, 236, 226)])
def test_tissue_is_found_on_any_glass(kind, colour):
    rgb = on_glass(KINDS[kind](), colour)
    found = surveyed(rgb)
    squares = found.squares(Region(0, 0, 1024, 768))
    cells = tissue_cells(rgb, found.glass_rgb)
    assert np.abs(np.subtract(found.glass_rgb, colour)).max() <= 2
    assert found.tissue_mm2 == pytest.approx(0.256**2, rel=0.15)
    assert found.squares(PIECE).all() and squares.sum() <= 16
    assert cells[PIECE.reduced(16).slices].mean() > COVERED[kind] and cells.sum() <= 18 * 18


@pytest.mark.parametrize("kind", KINDS)
def test_an_image_without_glass_is_all_tissue(kind):
    rgb = KINDS[kind]()
    found = surveyed(rgb)
    assert min(found.glass_rgb) >= 240
    assert tissue_cells(rgb, found.glass_rgb).mean() > COVERED[kind]


def test_fat_with_the_thinnest_membranes_is_tissue_and_noisy_glass_is_not():
    noisy = (
        np.clip(np.random.default_rng(0).normal(235, 6, (256, 256, 1)), 0, 255).astype(np.uint8).repeat(3, 2)
    )
    assert tissue_cells(fat((228, 214, 224), 1), samples.GLASS).mean() > 0.9
    assert not tissue_cells(noisy, (235, 235, 235)).any()


def test_real_pale_stroma_is_not_taken_for_the_glass():
    with open_slide(reference("atlas/slides/kidney/HE.tif")) as slide:
        view = View(slide, slide.info.mpp, Region(18432, 5632, 256, 256))
        assert tissue_cells(view.read(view.size.region).rgb, survey(view).glass_rgb).mean() > 0.95


@pytest.mark.parametrize("filling", [0, 255])
def test_unscanned_areas_are_neither_tissue_nor_the_glass(filling):
    rgb = np.pad(
        on_glass(samples.tissue(256, 256), (225, 222, 216)),
        ((0, 0), (0, 2048), (0, 0)),
        constant_values=filling,
    )
    found = surveyed(rgb)
    assert np.abs(np.subtract(found.glass_rgb, (225, 222, 216))).max() <= 2
    assert not found.squares(Region(1024, 0, 2048, 768)).any()
    assert not tissue_cells(rgb, found.glass_rgb)[:, 48:].any()


def test_dust_a_bubble_and_shading_are_no_tissue():
    rgb = samples.glass(1024, 768)
    cv2.circle(rgb, (300, 400), 200, (228, 227, 227), -1)
    cv2.circle(rgb, (300, 400), 200, (70, 70, 70), 4)
    for x, y in np.random.default_rng(1).integers(0, 768, (25, 2)).tolist():
        cv2.circle(rgb, (x + 200, y), 4, (60, 55, 50), -1)
    rgb = (rgb * np.linspace(0.92, 1, 1024)[:, None]).astype(np.uint8)
    with pytest.raises(PolystainError, match="no_tissue"):
        surveyed(rgb)
    assert tissue_cells(rgb, samples.GLASS).mean() < 0.02


@pytest.mark.parametrize(
    "change",
    [
        lambda rgb: (255 - rgb) * np.uint8([1, 0, 0]),
        lambda rgb: 255 - rgb,
        lambda rgb: rgb[..., [1, 1, 1]],
        np.zeros_like,
    ],
)
def test_fluorescence_and_grey_are_not_brightfield(change):
    with pytest.raises(PolystainError, match="not_brightfield"):
        surveyed(change(samples.skin()))


def test_a_cell_needs_only_32_px_of_context():
    rgb = samples.skin()[:1472, :1104]
    whole = tissue_cells(rgb, samples.GLASS)
    for block in Region(32, 32, 1024, 1408).split(128):
        alone = tissue_cells(np.ascontiguousarray(rgb[block.grown(32).slices]), samples.GLASS)
        assert (alone[2:-2, 2:-2] == whole[block.reduced(16).slices]).all()


def test_the_survey_is_the_same_in_small_blocks_and_after_storing(monkeypatch):
    whole = surveyed(samples.skin())
    monkeypatch.setattr(tissue, "BLOCK_CELLS", 24)
    stored = Survey.model_validate_json(surveyed(samples.skin()).model_dump_json())
    assert (stored.packed, stored.tissue_mm2) == (whole.packed, whole.tissue_mm2)
    assert not stored.squares(Region(-300, 5000, 200, 200)).any()


@pytest.mark.slow
@pytest.mark.parametrize("case", ["colon", "duodenum", "pale-mucosa", "pancreas-biopsy", "kidney"])
def test_the_survey_leaves_out_no_tissue_of_a_real_slide(case):
    with open_slide(reference(f"atlas/slides/{case}/HE.tif")) as slide:
        view = View(slide, slide.info.mpp)
        found = survey(view)
        for block in view.size.reduced(128).region.scaled(128).split(2048):
            cells = tissue_cells(view.read(block).rgb, found.glass_rgb)
            _, pieces = cv2.connectedComponents(cells.view(np.uint8))
            larger_than_specks = cells & (np.bincount(pieces.ravel()) > 100)[pieces]
            assert found.squares(block).repeat(8, 0).repeat(8, 1)[larger_than_specks].all()
    assert found.squares(view.size.region).mean() < 0.55
