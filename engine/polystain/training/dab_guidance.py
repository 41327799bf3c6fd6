"""Our own losses for antibody stains: where DAB lies, and what a positive cell looks like."""

import torch
from torch import Tensor
from torch.nn import functional as F

from polystain.training.colour import POSITIVE_DENSITY, dab, density
from polystain.training.guidance import structure_distance

MISS_COST = 1.5
NUCLEAR_BLUE = (-0.2, -0.05, 0.13)
"""What turns pale beige into pale blue, in an image's values."""


def positivity_distance(fake: Tensor, real: Tensor) -> Tensor:
    """Squared error of the DAB-positive share around each place, over 32 and 64 px."""
    difference = _positive_share(fake) - _positive_share(real)
    return sum(
        (F.avg_pool2d(difference, side, 1).square().mean() for side in (2, 4)), difference.new_zeros(())
    )


def positive_cells_distance(fake: Tensor, real: Tensor) -> Tensor:
    """Cross-entropy of "over a quarter of these 32 px is positive". Positives weigh more, because the
    other losses leave a doubtful duct blank, and blank reads as negative."""
    made, wanted = (F.avg_pool2d(_positive_share(each), 2, 1) - 0.25 for each in (fake, real))
    return F.binary_cross_entropy_with_logits(
        12 * made, torch.sigmoid(20 * wanted), pos_weight=made.new_tensor(MISS_COST)
    )


def _positive_share(images: Tensor) -> Tensor:
    """Of each 16 px cell."""
    return F.avg_pool2d(torch.sigmoid((dab(F.avg_pool2d(images, 2)) - POSITIVE_DENSITY) * 5), 8)


def brown_area(fake: Tensor) -> Tensor:
    """From 0 to 1: where there is DAB around. DAB, unlike haematoxylin, absorbs much blue."""
    return ((_surroundings(density(fake[:, 2:].detach())) - 0.25) / 0.25).clamp(0, 1)


def cytoplasm_distance(fake: Tensor, he: Tensor) -> Tensor:
    """For antibodies to cytoplasm. Pairs say which areas are positive, but not what a cell looks like there:
    the brown must follow the H&E's cytoplasm, and spare its nuclei and the gaps between its cells."""
    nuclei = _nuclei(he)
    cytoplasm = (_smoothed(density(he[:, 1:2])) - 0.45).relu() * (1 - nuclei)
    dark, middle, brown = density(fake).split(1, dim=1)
    positive = brown_area(fake)
    # The discriminator would sooner have a white hole in a brown cell, so more is asked of those nuclei.
    blue = 0.08 + 0.04 * positive
    hue = 2 * (brown - dark + blue).relu() + (brown - middle + 0.7 * blue).relu()
    not_blue = 1.5 * hue + (brown - 0.35).relu() + positive * (0.25 - dark).relu()
    weights = nuclei.square() * (1 + 3 * positive)
    in_nuclei: Tensor = (weights * not_blue).sum() / (weights.sum() + 1)
    return structure_distance(brown, cytoplasm, positive) + in_nuclei


def nuclear_blue(fake: Tensor, he: Tensor) -> Tensor:
    """The blue of nuclei in positive cells. A real stain may show hardly any, so it is taken off a picture before
    that is compared with real ones, which would otherwise undo what `cytoplasm_distance` asks."""
    return _nuclei(he) * brown_area(fake) * fake.new_tensor(NUCLEAR_BLUE).view(1, 3, 1, 1)


def _nuclei(he: Tensor) -> Tensor:
    """From 0 to 1."""
    red = density(he[:, :1])
    return ((_smoothed(_smoothed(red)) - _surroundings(red, 2) - 0.06) / 0.08).clamp(0, 1)


def _smoothed(image: Tensor) -> Tensor:
    return F.avg_pool2d(image, 3, 1, 1, count_include_pad=False)


def _surroundings(image: Tensor, step_px: int = 4) -> Tensor:
    """The mean over about five steps."""
    coarse = F.avg_pool2d(F.avg_pool2d(image, step_px), 5, 1, 2, count_include_pad=False)
    return F.interpolate(coarse, scale_factor=step_px, mode="bilinear")
