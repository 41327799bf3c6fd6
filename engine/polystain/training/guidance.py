"""Our own losses, for pairs of consecutive sections: their structures match, and their single cells don't."""

import torch
from torch import Tensor
from torch.nn import functional as F

from polystain.training.colour import POSITIVE_DENSITY, dab, density


def pooled_distance(fake: Tensor, real: Tensor) -> Tensor:
    """L1 between the mean colours of 8, 16 and 32 px squares."""
    levels = [F.avg_pool2d(fake - real, 8)]
    for _ in range(2):
        levels.append(F.avg_pool2d(levels[-1], 2))
    return torch.stack([level.abs().mean() for level in levels]).mean()


def positivity_distance(fake: Tensor, real: Tensor) -> Tensor:
    """Squared error of the DAB-positive share around each place, over 32 and 64 px."""
    fake_share, real_share = (
        torch.sigmoid((dab(F.avg_pool2d(each, 2)) - POSITIVE_DENSITY) * 5) for each in (fake, real)
    )
    difference = F.avg_pool2d(fake_share - real_share, 8)
    return sum(
        (F.avg_pool2d(difference, side, 1).square().mean() for side in (2, 4)), difference.new_zeros(())
    )


def structure_distance(fake: Tensor, source: Tensor) -> Tensor:
    """1 - the correlation of two single-channel images in 16 px squares: whatever the H&E shows must stay in
    its place. The squares lie at a random offset, or the network would learn their grid."""
    top, left = torch.randint(16, (2,)).tolist()
    a, b = (each[..., top : top - 16, left : left - 16] for each in (fake, source))

    def centred(image: Tensor) -> Tensor:
        squares = F.pixel_unshuffle(image.contiguous(), 16)
        return squares - squares.mean(1, keepdim=True)

    a, b = centred(a), centred(b)
    floor = 1e-4  # two flat squares agree
    covariance = (a * b).mean(1) + floor
    return 1 - (covariance * torch.rsqrt(((a * a).mean(1) + floor) * ((b * b).mean(1) + floor))).mean()


def brown_in_nuclei(fake: Tensor, he: Tensor) -> Tensor:
    """For antibodies to cytoplasm or membranes. A nucleus is a spot that absorbs more red than its surroundings;
    DAB, unlike haematoxylin, absorbs much blue."""
    red = F.avg_pool2d(density(he[:, :1]), 2)
    spots = F.interpolate(
        red - F.avg_pool2d(red, 9, 1, 4, count_include_pad=False), scale_factor=2, mode="bilinear"
    )
    nuclei = ((spots - 0.15) / 0.15).clamp(0, 1)
    return (nuclei * (density(fake[:, 2:]) - 0.45).relu()).sum() / (nuclei.sum() + 1)


def glass_distance(fake: Tensor, he: Tensor, glass: Tensor) -> Tensor:
    """Where the H&E is bright and flat for 24 px, the stain must be its own plain glass."""
    small = F.avg_pool2d(he, 2)
    darkest = -F.max_pool2d(-small.amin(1, keepdim=True), 4)
    darkest = -F.max_pool2d(-darkest, 3, 1, 1)
    brightest = F.max_pool2d(F.max_pool2d(small.amax(1, keepdim=True), 4), 3, 1, 1)
    empty = F.interpolate(((darkest > 0.5) & (brightest - darkest < 0.12)).float(), scale_factor=8)
    return ((fake - glass.view(1, 3, 1, 1)).abs() * empty).mean()
