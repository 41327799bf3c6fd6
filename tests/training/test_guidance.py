import numpy as np
import pytest
import torch
from skimage.color import deltaE_cie76, rgb2hed, rgb2lab

from polystain.device import to_images
from polystain.evaluation.errors import WRONG_COLOUR, colour_error
from polystain.training.calibration.fitting import fit_logistic
from polystain.training.colour import dab, recolour
from polystain.training.losses import guidance

BROWN, BLUE, GLASS = (110, 70, 40), (150, 160, 210), (245, 245, 245)


def flat(rgb):
    return to_images(np.full((1, 64, 64, 3), rgb, np.uint8), torch.device("cpu"))


def test_pooled_distance_sees_mean_colour_and_not_texture():
    stripes = torch.zeros(1, 3, 64, 64)
    stripes[..., ::2] = 0.4
    assert guidance.pooled_distance(stripes, stripes.roll(1, -1)) == 0
    assert guidance.pooled_distance(stripes, torch.zeros_like(stripes)) == pytest.approx(0.2)


def test_dab_agrees_with_scikit_image():
    expected = rgb2hed(np.array([[BROWN]], np.uint8))[0, 0, 2] * -np.log(1e-6)
    assert dab(flat(BROWN)).mean() == pytest.approx(expected, rel=1e-3)


def test_positivity_distance_is_one_on_each_scale_for_a_missed_positive():
    assert guidance.positivity_distance(flat(GLASS), flat(BROWN)) == pytest.approx(2, abs=0.15)
    assert guidance.positivity_distance(flat(BROWN), flat(BROWN)) == 0


def test_structure_distance_is_one_minus_the_correlation():
    torch.manual_seed(0)
    image = torch.randn(1, 1, 128, 128)
    distances = [
        guidance.structure_distance(other, image) for other in (2 * image + 1, image.roll(3, -1), -image)
    ]
    assert distances == pytest.approx([0, 1, 2], abs=0.03)


def test_grid_pattern_sees_a_checkerboard_and_not_texture():
    torch.manual_seed(0)
    texture, stripes = 0.1 * torch.randn(1, 3, 256, 256), torch.zeros(1, 3, 256, 256)
    stripes[..., ::2] = 0.2
    assert guidance.grid_pattern(stripes) == pytest.approx(0.1)
    assert guidance.grid_pattern(texture) < 0.002


def test_glass_distance_counts_only_on_glass():
    glass = flat(GLASS)[0, :, 0, 0]
    assert guidance.glass_distance(flat(GLASS) - 0.1, flat(GLASS), glass) == pytest.approx(0.1)
    assert guidance.glass_distance(flat(BROWN), flat(BLUE), glass) == 0


def test_glass_distance_counts_what_is_brighter_than_white_on_tissue_too():
    too_bright = torch.full((1, 3, 64, 64), 1.2)
    assert guidance.glass_distance(too_bright, flat(BLUE), flat(GLASS)[0, :, 0, 0]) == pytest.approx(0.2)


def test_recolouring_changes_tissue_and_keeps_glass():
    torch.manual_seed(0)
    torch.testing.assert_close(recolour(flat(BLUE), 0), flat(BLUE))
    glass, tissue = (flat(each).expand(50, -1, -1, -1) for each in (GLASS, BLUE))
    assert (recolour(glass, 1) - glass).abs().mean() < 0.03 < (recolour(tissue, 1) - tissue).abs().mean()


def test_colour_error_agrees_with_scikit_image():
    first, second = (np.full((64, 64, 3), each, np.uint8) for each in (BROWN, BLUE))
    expected = deltaE_cie76(rgb2lab(first), rgb2lab(second)).mean()
    assert colour_error(first, second)[0, 0] * WRONG_COLOUR == pytest.approx(expected, rel=0.01)


def test_calibration_recovers_a_known_scale_and_drops_a_signal_that_points_the_wrong_way():
    torch.manual_seed(0)
    signals = torch.randn(4000, 2)
    bias, weights = fit_logistic(signals, torch.sigmoid(1 + signals @ torch.tensor([2.0, -0.3])))
    assert [bias, *weights] == pytest.approx([1, 2, 0], abs=0.1)
