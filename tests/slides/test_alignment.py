"""From file to file: results lie on the slide, and have its size."""

import numpy as np
import openslide
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polystain import Stainer
from polystain.assembly import assemble
from polystain.geometry import Region
from polystain.options import StainOptions
from polystain.slides.open import open_slide
from polystain_models.networks.layers import LUMA
from tests.slides.samples import difference, tiff, waves


def read(path):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]


@settings(max_examples=10)
@given(
    width_um=st.integers(60, 1300),
    height_um=st.integers(60, 150),
    mpp=st.sampled_from([0.25, 0.263, 1.0]) | st.floats(0.23, 2),
    factors=st.sampled_from([(), (2, 4, 8), (4, 16)]),
    margin_um=st.integers(0, 20),
    format=st.sampled_from(["tiff", "ome-tiff", "dicom"]),
)
def test_results_lie_on_the_slide(
    tmp_path_factory, small_bundle, width_um, height_um, mpp, factors, margin_um, format
):
    folder, stainer = tmp_path_factory.mktemp("aligned"), Stainer(small_bundle, part_px=1024)
    width, height, margin = (round(um / mpp) for um in (width_um, height_um, margin_um))
    region = Region(0, 0, width, height).grown(-margin)
    options = StainOptions(stains=("A",), region=region, format=format)
    with open_slide(tiff(folder / "slide", waves(width, height, mpp, mpp), mpp, factors=factors)) as slide:
        plan = stainer.plan(slide, options, with_he=True)
        parts = [folder / f"part-{index}" for index in range(len(plan.parts))]
        for index, part in enumerate(parts):
            stainer.stain_part(slide, plan, index, part)
    files = {file.kind: file for file in reversed(assemble(plan, parts, folder / "out").files)}
    he, stain, confidence = (
        read(folder / "out" / files[kind].name) for kind in ("he", "stain", "confidence")
    )

    size_um = region.height * mpp, region.width * mpp
    assert stain.shape == he.shape and stain.shape[:2] == pytest.approx(size_um, abs=0.501)
    assert np.multiply(confidence.shape[:2], files["confidence"].mpp) == pytest.approx(size_um, abs=16)
    expected = waves(he.shape[1], he.shape[0], 1, 1, margin * mpp, margin * mpp)
    # In brightness, which the files keep at full resolution.
    assert abs((he - expected.astype(float)) @ LUMA)[4:-4, 4:-4].max() <= 5  # half a pixel
    # The same network on the same picture: a stain shifted by a pixel would differ more.
    restained = stainer.stain_array(expected, ["A"], mpp=1.0)["A"]
    shifted = stainer.stain_array(np.roll(expected, (1, 1), (0, 1)), ["A"], mpp=1.0)["A"]
    assert difference(stain, restained)[4:-4, 4:-4].mean() < difference(stain, shifted)[4:-4, 4:-4].mean()
