import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from skimage.color import rgb2hed
from skimage.metrics import mean_squared_error, peak_signal_noise_ratio, structural_similarity

from polystain.evaluation.baselines import lab_match, least_squares
from polystain.evaluation.distances import fid, kid, phv
from polystain.evaluation.errors import colour_error, dab_error, lab
from polystain.evaluation.measuring import compare, judged_cells
from polystain.evaluation.positivity import counterstain, positive_share
from polystain.evaluation.ranking import auroc, risk_coverage
from polystain.evaluation.samples import tissue_of
from polystain.evaluation.similarity import css, psnr, squared_error, ssim
from polystain.evaluation.statistics import metrics
from polystain.positive import dye
from tests.datasets.made import demo_rgb, recoloured

BROWN, BLUE = (110, 60, 30), (150, 160, 220)


@pytest.fixture(scope="module")
def he():
    return demo_rgb()[900:1156, 400:784]


def blocks(positive, side_px):
    return np.where(np.kron(positive, np.ones((side_px, side_px)))[..., None], BROWN, BLUE).astype(np.uint8)


def test_dab_equals_scikit_image():
    rgb = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    np.testing.assert_allclose(dye(rgb, 2), rgb2hed(rgb)[..., 2], atol=1e-6)


def test_nothing_is_positive_in_a_counterstain():
    rgb = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    assert not positive_share(counterstain(rgb), 8).any()


def test_pixel_scores_equal_scikit_image(he):
    other = np.roll(recoloured(he), 2, 0)
    mse = squared_error(he, other).mean()
    assert mse == pytest.approx(mean_squared_error(he / 255, other / 255))
    assert psnr(mse) == pytest.approx(peak_signal_noise_ratio(he, other))
    assert ssim(he, other) == pytest.approx(structural_similarity(he, other, channel_axis=2))


def test_css_is_ssim_without_luminance(he):
    grey = he[..., 1]
    other = np.roll(grey, 1, 0) // 2
    # A huge first constant makes the luminance factor 1.
    expected = structural_similarity(grey, other, K1=1e6)
    assert css(np.dstack([grey] * 3), np.dstack([other] * 3)) == pytest.approx(expected)
    assert css(he // 2, he // 2 + 100) == pytest.approx(1, abs=1e-3)


def test_r_and_dice_pool_the_cells_of_all_patches():
    rng = np.random.default_rng(1)
    virtual, real = rng.random((2, 3, 16, 16)) < np.array([0.1, 0.3, 0.6])[:, None, None]
    total = {}
    for one, other in zip(virtual, real, strict=True):
        image = blocks(one, 16)
        sums = compare(image, image, blocks(other, 16), np.ones((256, 256), bool), "dab")
        total = {name: total.get(name, 0) + value for name, value in sums.items()}
    shares = [each.reshape(3, 2, 8, 2, 8).mean((2, 4)).ravel() for each in (virtual, real)]
    first, second = (each.reshape(3, 8, 2, 8, 2).mean((2, 4)) > 0.25 for each in (virtual, real))
    assert metrics(total)["r"] == pytest.approx(stats.pearsonr(*shares).statistic)
    assert metrics(total)["Dice"] == pytest.approx(2 * (first & second).sum() / (first.sum() + second.sum()))


def test_an_all_negative_stain_has_dice_0_and_no_correlation():
    negative, real = blocks(np.zeros((2, 2)), 128), blocks(np.eye(2), 128)
    found = metrics(compare(negative, negative, real, np.ones((256, 256), bool), "dab"))
    assert found["Dice"] == 0 and math.isnan(found["r"])


def test_mse_counts_tissue_only():
    white, grey = np.full((2, 64, 64, 3), 255, np.uint8)
    grey[:16] = 204
    assert metrics(compare(white, white, grey, grey[..., 0] < 255, "colour"))["MSE"] == pytest.approx(0.2**2)


def test_errors_are_multiples_of_their_limits():
    quarter = blocks(np.array([[1, 0], [0, 0]]), 32)
    assert dab_error(quarter, blocks(np.zeros((2, 2)), 32)) == pytest.approx(0.25 / 0.15)
    assert colour_error(quarter * 0, quarter * 0 + 255) == pytest.approx(100 / 15)


def test_glass_is_not_judged_and_does_not_lower_confidence():
    image, tissue = blocks(np.zeros((1, 2)), 64), np.zeros((64, 128), bool)
    tissue[:, :48] = True
    confidence = 0.8 * tissue[::16, ::16].astype(np.float32)
    assert judged_cells(image, image, tissue, {"confidence": confidence}, "dab")[
        "confidence"
    ] == pytest.approx([0.8])


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1))
def test_auroc_is_the_share_of_pairs_in_order(items):
    orders = [(a > b) + (a == b) / 2 for a, true in items if true for b, other in items if not other]
    expected = np.mean(orders) if orders else math.nan
    assert auroc(*zip(*items, strict=True)) == pytest.approx(expected, nan_ok=True)


def test_risk_is_the_wrong_share_of_the_most_trusted():
    assert risk_coverage([3, 0, 1, 2], [1, 0, 0, 1], [0.5, 0.75, 1]) == pytest.approx([0, 1 / 3, 0.5])
    assert risk_coverage([1, 1, 1, 1], [0, 0, 0, 1], [0.25, 1]) == pytest.approx([0.25, 0.25])


def test_fid_equals_the_formula_with_a_matrix_root():
    rng = np.random.default_rng(0)
    one, other = rng.normal(size=(50, 6)), rng.normal(size=(40, 6)) @ rng.normal(size=(6, 6)) + 1
    a, b = np.cov(one.T), np.cov(other.T)
    expected = np.square(one.mean(0) - other.mean(0)).sum() + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    assert fid(one, other) == pytest.approx(expected)
    assert fid(one.T, one.T) == pytest.approx(0, abs=1e-9)


def test_kid_is_the_unbiased_mmd_of_a_cubic_kernel():
    # Within: (0/2 + 1)³ = 1 and (4/2 + 1)³ = 27. Across: (1/2 + 1)³ three times, and (3/2 + 1)³.
    one, other = np.array([[1.0, 0], [0, 1]]), np.array([[1.0, 1], [3, 1]])
    assert kid(one, other).mean() == pytest.approx(1 + 27 - 2 * (3 * 1.5**3 + 2.5**3) / 4)
    assert kid(*np.random.default_rng(0).normal(size=(2, 400, 16))).mean() == pytest.approx(0, abs=0.02)


def test_phv_is_the_share_of_channels_that_differ():
    assert phv([np.zeros(4), np.zeros(2)], [np.array([0.02, -0.02, 0.005, 0]), np.zeros(2)]) == 0.25


def test_least_squares_recovers_a_quadratic_colour_map(he):
    r, g, b = np.moveaxis(he / 255, -1, 0)
    stained = np.rint(255 * np.dstack([r * g, b * b, 0.2 + 0.5 * r])).astype(np.uint8)
    fitted = least_squares(he.reshape(-1, 3), stained.reshape(-1, 3))(he)
    assert np.abs(fitted.astype(int) - stained).max() <= 1


def test_lab_match_gives_tissue_the_stains_colour_and_leaves_glass(he):
    tissue, stained = tissue_of(he, 1.0), recoloured(he)
    matched = lab_match(he[tissue], stained[tissue], 1.0)(he)
    np.testing.assert_allclose(lab(matched)[tissue].mean(0), lab(stained)[tissue].mean(0), atol=1)
    assert (~tissue).any() and (matched[~tissue] == he[~tissue]).all()
