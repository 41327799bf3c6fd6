import numpy as np
import pytest
import torch
from skimage.color import deltaE_cie76, rgb2hed, rgb2lab

from polystain.device import to_images
from polystain.evaluation.errors import WRONG_COLOUR, colour_error
from polystain.training import dab_guidance, guidance
from polystain.training.colour import POSITIVE_DENSITY, dab, recolour
from polystain.training.fitting import fit_logistic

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
    assert dab_guidance.positivity_distance(flat(GLASS), flat(BROWN)) == pytest.approx(2, abs=0.15)
    assert dab_guidance.positivity_distance(flat(BROWN), flat(BROWN)) == 0


@pytest.mark.parametrize("made", [GLASS, BROWN])
@pytest.mark.parametrize("real", [GLASS, BROWN])
def test_positive_cells_distance_is_the_cross_entropy_with_dearer_misses(made, real):
    def chance(rgb, steepness):
        share = torch.sigmoid(5 * (dab(flat(rgb)).mean() - POSITIVE_DENSITY))
        return torch.sigmoid(steepness * (share - 0.25))

    said, true = chance(made, 12), chance(real, 20)
    expected = -1.5 * true * said.log() - (1 - true) * (1 - said).log()
    assert dab_guidance.positive_cells_distance(flat(made), flat(real)) == pytest.approx(
        float(expected), abs=0.01
    )


def blotches():
    torch.manual_seed(0)
    return torch.nn.functional.interpolate(torch.randn(2, 3, 16, 16), scale_factor=16)


def test_placement_distance_sees_where_colours_lie_and_not_their_contrast():
    image = blotches()
    others = 3 * image + 1, image.roll(128, -1), torch.zeros_like(image), -image
    assert [guidance.placement_distance(each, image) for each in others] == pytest.approx(
        [0, 1, 1, 2], abs=0.1
    )


def test_texture_distance_sees_contrast_and_not_where_it_lies():
    image = blotches()
    moved, faded = (guidance.texture_distance(each, image, True) for each in (image.roll(128, -1), image / 2))
    assert faded > 5 * moved


def test_texture_distance_compares_pairs_one_by_one_and_other_batches_as_a_whole():
    both = torch.cat([flat(BROWN), flat(GLASS)])
    assert guidance.texture_distance(both.flip(0), both, paired=False) == 0
    assert guidance.texture_distance(both.flip(0), both, paired=True) > 0.5


def test_structure_distance_is_one_minus_the_correlation():
    torch.manual_seed(0)
    image = torch.randn(1, 1, 128, 128)
    distances = [
        guidance.structure_distance(other, image) for other in (2 * image + 1, image.roll(3, -1), -image)
    ]
    assert distances == pytest.approx([0, 1, 2], abs=0.03)


def test_brown_belongs_around_a_nucleus_and_not_on_it():
    torch.manual_seed(0)
    he, on_nucleus, around = flat((200, 110, 170)), flat(GLASS), flat(BROWN)
    nucleus = np.s_[..., 28:36, 28:36]
    he[nucleus], on_nucleus[nucleus] = flat((80, 50, 130))[nucleus], flat(BROWN)[nucleus]
    around[nucleus] = flat(BLUE)[nucleus]
    wrong, right = (dab_guidance.cytoplasm_distance(each, he) for each in (on_nucleus, around))
    assert wrong > max(1, 2 * right)
    assert dab_guidance.cytoplasm_distance(flat((215, 222, 240)), he) == 0
    around[nucleus] = flat(GLASS)[nucleus]
    assert dab_guidance.cytoplasm_distance(around, he) > right + 0.5


def test_the_nuclear_blue_lies_only_on_nuclei_in_positive_cells():
    he, nucleus = flat((200, 110, 170)), np.s_[..., 29:35, 29:35]
    he[nucleus] = flat((80, 50, 130))[nucleus]
    tint = dab_guidance.nuclear_blue(flat(BROWN), he)
    assert tint[0, :, 32, 32].tolist() == pytest.approx(dab_guidance.NUCLEAR_BLUE)
    assert not tint[..., :24, :].any()
    assert not dab_guidance.nuclear_blue(flat(GLASS), he).any()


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


@pytest.mark.parametrize("seed", range(8))
def test_unsteadiness_sees_grain_that_is_tied_to_the_grid_and_not_grain_of_the_tissue(seed):
    torch.manual_seed(seed)
    he, grain = torch.randn(2, 3, 64, 64), 0.1 * torch.randn(1, 3, 4, 4).repeat(1, 1, 16, 16)
    assert guidance.unsteadiness(he.tanh(), he, torch.tanh) == pytest.approx(0, abs=1e-6)
    assert guidance.unsteadiness(he + grain, he, grain.add) > 0.05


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
