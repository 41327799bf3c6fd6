import colorsys

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from polystain.training.losses.adversarial import HistoryPool, least_squares
from polystain.training.losses.distance import coarse_distance, distance, pyramid_distance
from polystain.training.losses.masks import DAB, HsvRange, stain_mask
from polystain_models.errors import PolystainError


def pixel(*rgb):
    return torch.tensor(rgb).view(1, 3, 1, 1) / 127.5 - 1


def noise(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.tuples(*[st.integers(0, 255)] * 3), st.integers(0, 359), st.integers(0, 359))
def test_mask_agrees_with_the_standard_librarys_hsv(rgb, first, last):
    first, last = first + 0.0137, last + 0.0137  # no 8-bit colour lies on such a bound
    hue, saturation, value = colorsys.rgb_to_hsv(*(each / 255 for each in rgb))
    in_hue = (hue * 360 - first) % 360 <= (last - first) % 360
    hsv = HsvRange(hue=(first, last), saturation=(0.2001, 0.9001), value=(0.1, 0.9))
    expected = in_hue and 0.2001 <= saturation <= 0.9001 and 0.1 <= value <= 0.9
    assert stain_mask(pixel(*rgb), hsv).item() == expected


@pytest.mark.parametrize(
    ("rgb", "positive"),
    [((140, 90, 50), 1), ((60, 30, 35), 1), ((90, 100, 170), 0), ((244, 242, 240), 0), ((0, 0, 0), 0)],
    ids=["brown", "dark red-brown", "haematoxylin", "glass", "black"],
)
def test_default_mask_finds_dab_only(rgb, positive):
    assert stain_mask(pixel(*rgb), DAB).item() == positive


@pytest.mark.parametrize("fields", [{"value": (0.9, 0.1)}, {"saturation": (40, 255)}, {"hue": (0, 400)}])
def test_a_range_that_is_reversed_or_in_other_units_is_refused(fields):
    with pytest.raises(PolystainError, match="invalid_field"):
        HsvRange.parse(fields)


def test_distance_is_quadratic_below_one_and_linear_above():
    assert distance(torch.tensor([0.5, 1.0]), torch.tensor([0.0, -1.0])) == (0.125 + 1.5) / 2


def test_masked_distance_is_the_papers_three_terms_tile_by_tile():
    a, b = noise(0, 2, 3, 8, 8), noise(1, 2, 3, 8, 8)
    mask = (noise(2, 2, 1, 8, 8) > torch.tensor([0.6, -0.2]).view(2, 1, 1, 1)).float()
    d = F.smooth_l1_loss
    tiles = [
        d(x, y) + (1 - m.mean()) * d(m * x, m * y) + m.mean() * d((1 - m) * x, (1 - m) * y)
        for x, y, m in zip(a, b, mask, strict=True)
    ]
    assert distance(a, b, mask) == pytest.approx(sum(tiles).item() / 2)


def test_coarse_distance_compares_overlapping_means_of_nine():
    image = torch.zeros(1, 3, 3, 5)
    image[..., 1, 2] = 0.9  # in both windows
    image[..., 0, 0] = 0.9  # in the first only
    assert coarse_distance(image, torch.zeros_like(image)) == pytest.approx((0.2**2 / 2 + 0.1**2 / 2) / 2)


def test_pyramid_distance_agrees_with_opencv():
    def pyramid(image):
        level = image[0].permute(1, 2, 0).numpy()
        for _ in range(5):
            yield cv2.GaussianBlur(level, (5, 5), 0)  # OpenCV's fixed kernel of 5 is (1, 4, 6, 4, 1) / 16
            level = cv2.pyrDown(level)
        yield level

    a, b = noise(0, 1, 3, 96, 70), noise(1, 1, 3, 96, 70)
    errors = [np.abs(x - y).mean() for x, y in zip(pyramid(a), pyramid(b), strict=True)]
    expected = np.dot(errors, [1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1]) / 6
    assert pyramid_distance(a, b) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("loss", [distance, coarse_distance, pyramid_distance])
def test_distances_keep_full_precision_under_autocast(loss):
    a, b = noise(0, 1, 3, 64, 64).bfloat16(), noise(1, 1, 3, 64, 64)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = loss(a, b)
    assert mixed == loss(a.float(), b)


def test_least_squares_sums_the_weighted_taps():
    taps = [torch.tensor([0.0, 0.5]).view(1, 2, 1, 1), torch.full((1, 2, 3, 3), 3.0)]
    assert least_squares(taps, 1.0, (0.5, 0.25)) == 0.5 * (1 + 0.25) / 2 + 0.25 * 4


def test_masked_least_squares_has_the_gradient_of_the_papers_masked_predictions():
    tap = noise(0, 1, 2, 8, 8).requires_grad_()
    mask = (noise(1, 1, 1, 8, 8) > 0.5).float()
    p = mask.mean()
    printed = sum(w * ((m * tap - 1) ** 2).mean() for w, m in [(1, 1), (1 - p, mask), (p, 1 - mask)])
    ours = least_squares([tap], 1.0, (1.0,), mask)
    torch.testing.assert_close(torch.autograd.grad(ours, tap), torch.autograd.grad(printed, tap))


@pytest.mark.parametrize(("cells", "stride", "first"), [(32, 16, 2), (35, 16, 4), (14, 32, 0)])
def test_mask_lands_on_the_cells_that_look_at_it(cells, stride, first):
    mask = torch.zeros(1, 1, 512, 512)
    mask[..., 32:64, 32:64] = 1
    tap = torch.zeros(1, 1, cells, cells, requires_grad=True)
    least_squares([tap], 1.0, (1.0,), mask).backward()
    expected = torch.zeros(cells, cells, dtype=torch.bool)
    expected[first : first + 32 // stride, first : first + 32 // stride] = True
    assert torch.equal(tap.grad[0, 0] < 1.5 * tap.grad[0, 0, -1, -1], expected)


def numbered(first, count):
    return torch.arange(first, first + count, dtype=torch.float32).view(-1, 1, 1, 1)


def test_pool_fills_then_exchanges_half_and_loses_no_image():
    torch.manual_seed(0)
    pool = HistoryPool(10)
    assert torch.equal(pool.swap(numbered(0, 10)), numbered(0, 10))
    fresh = numbered(10, 1000)
    shown = pool.swap(fresh)
    assert torch.equal(fresh, numbered(10, 1000))
    assert 0.45 < (shown != fresh).float().mean() < 0.55
    everything = torch.cat([shown, torch.stack(pool.state_dict()["images"])])
    assert torch.equal(everything.sort(0).values, numbered(0, 1010))


def test_pool_of_size_zero_passes_images_on_without_gradient():
    shown = HistoryPool(0).swap(numbered(0, 20).requires_grad_())
    assert torch.equal(shown, numbered(0, 20))
    assert not shown.requires_grad


def test_restored_pool_goes_on_exactly(tmp_path):
    pool, restored = HistoryPool(4), HistoryPool(4)
    pool.swap(numbered(0, 9))
    torch.save(pool.state_dict(), tmp_path / "pool.pt")
    restored.load_state_dict(torch.load(tmp_path / "pool.pt", weights_only=True))
    shown = []
    for each in (pool, restored):
        torch.manual_seed(1)
        shown.append(each.swap(numbered(9, 30)))
    assert torch.equal(*shown)
