"""The model plane stays on the slide, whatever the sizes, µm/px, region and pyramid."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polystain import PolystainError
from polystain.geometry import Region, Size
from polystain.slides import slide as slide_module
from polystain.slides.open import array_slide, open_slide
from polystain.slides.view import View
from tests.slides import samples
from tests.slides.samples import difference, tiff, tissue, waves


@st.composite
def regions(draw, width, height):
    x, y = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
    return Region(x, y, draw(st.integers(1, width - x)), draw(st.integers(1, height - y)))


@settings(max_examples=80)
@given(
    width=st.integers(200, 1100),
    height=st.integers(200, 700),
    mpp=st.sampled_from([0.25, 0.5, 1.0, 0.263, 0.499]) | st.floats(0.12, 2),
    stretch=st.sampled_from([1, 1, 1.2, 0.5]),
    factors=st.sampled_from([(), (2, 4, 8), (4, 16), (3, 9)]),
    data=st.data(),
)
def test_every_pixel_lies_where_it_should(tmp_path_factory, width, height, mpp, stretch, factors, data):
    mpp_y = mpp * stretch
    path = tmp_path_factory.getbasetemp() / "waves.tif"
    tiff(path, waves(width, height, mpp, mpp_y), mpp, mpp_y, factors, tile=(128, 128))
    region = data.draw(st.just(Region(0, 0, width, height)) | regions(width, height))
    with open_slide(path) as slide:
        view = View(slide, 1.0, region)
        rgb = view.read(view.size.region).rgb
    assert abs(view.size.width - max(1, region.width * mpp)) <= 0.501
    assert abs(view.size.height - max(1, region.height * mpp_y)) <= 0.501
    expected = waves(view.size.width, view.size.height, 1, 1, region.x * mpp, region.y * mpp_y)
    # Within a few pixels of the slide's edge, the filter sees the mirror image.
    x, y = (
        region.x * mpp + np.arange(view.size.width),
        region.y * mpp_y + np.arange(view.size.height)[:, None],
    )
    inner = (x > 3) & (x < width * mpp - 5) & (y > 3) & (y < height * mpp_y - 5)
    assert difference(rgb, expected)[inner].max(initial=0) <= 4


@settings(max_examples=40)
@given(mpp=st.floats(0.2, 2.5), part=regions(200, 200))
def test_a_pixel_does_not_depend_on_the_rectangle_read(mpp, part):
    view = View(array_slide(tissue(400, 300), mpp), 1.0, Region(31, 17, 300, 200))
    whole = view.read(Region(-50, -50, 200, 200)).rgb
    piece = view.read(Region(part.x - 50, part.y - 50, part.width, part.height)).rgb
    assert piece.flags.c_contiguous and difference(piece, whole[part.slices]).max() <= 1


def test_beside_a_region_is_the_slide_and_beyond_it_a_mirror():
    rgb = tissue(50, 40)
    view = View(array_slide(rgb, 1.0), 1.0, Region(10, 20, 15, 5))
    assert view.size == Size(15, 5)
    expected = np.pad(rgb, ((130, 130), (140, 140), (0, 0)), mode="symmetric")
    assert (view.read(Region(-150, -150, 330, 300)).rgb == expected).all()


@pytest.mark.parametrize("mpp", [0.25, 0.4, 0.499, 0.7])
def test_detail_finer_than_the_view_does_not_alias(mpp):
    stripes = np.zeros((200, 200, 3), np.uint8)
    stripes[:, ::2] = 200
    rgb = View(array_slide(stripes, mpp), 1.0).read(Region(8, 8, 30, 30)).rgb
    assert np.abs(rgb - 100.0).max() <= 6


@pytest.mark.parametrize("mpp", [0.25, 0.2499, 0.263, 0.275])
def test_a_40x_scan_is_read_from_its_second_level(tmp_path, mpp):
    path = samples.damage_tiles(samples.svs(tmp_path / "a", tissue(513, 517), mpp, factors=[4]))
    assert samples.read_all(path).damaged is None
    assert samples.read_all(path, at=0.5).damaged.all()


def test_a_long_slide_with_a_rounded_level_does_not_drift(tmp_path):
    path = tiff(tmp_path / "a", waves(40_003, 35, 0.25, 0.25), 0.25, factors=[4], tile=(48, 512))
    far_end = samples.read_all(path).rgb[:8, 9900:10_000]
    assert difference(far_end, waves(100, 8, 1, 1, left_um=9900)).max() <= 1


@pytest.mark.parametrize("region", [Region(300, 0, 5, 5), Region(250, 0, 51, 5), Region(-1, 0, 5, 5)])
def test_a_region_must_lie_on_the_slide(region):
    with pytest.raises(PolystainError, match=r"invalid_field.*300 × 260"):
        View(array_slide(tissue(), 1.0), 1.0, region)


def test_a_views_rectangle_maps_back_to_the_slide():
    view = View(array_slide(tissue(), 0.25), 1.0, Region(20, 40, 101, 200))
    assert view.to_slide(Region(10, 5, 100, 10)) == Region(60, 60, 61, 40)


def test_memory_does_not_grow_with_a_slide_that_has_no_pyramid(tmp_path, monkeypatch):
    monkeypatch.setattr(slide_module, "CACHE_BYTES", 4 << 20)
    tiles = (np.full((512, 512, 3), 200, np.uint8) for _ in range(144))
    path = tiff(
        tmp_path / "a", tiles, 0.25, shape=(6144, 6144, 3), dtype="u1", tile=(512, 512), compression="zstd"
    )
    tracemalloc.start()
    try:
        assert (samples.read_all(path, at=16).rgb == 200).all()
        assert tracemalloc.get_traced_memory()[1] < 6144**2 * 3 / 4
    finally:
        tracemalloc.stop()
