"""Our own losses, for pairs of consecutive sections: their structures match, and their single cells don't."""

import torch
from torch import Tensor
from torch.nn import functional as F

from polystain.training.colour import POSITIVE_DENSITY, dab


def pooled_distance(fake: Tensor, real: Tensor) -> Tensor:
    """L1 between the mean colours of 8, 16 and 32 px squares."""
    levels = [F.avg_pool2d(fake - real, 8)]
    for _ in range(2):
        levels.append(F.avg_pool2d(levels[-1], 2))
    return torch.stack([level.abs().mean() for level in levels]).mean()


def positivity_distance(fake: Tensor, real: Tensor) -> Tensor:
    """Squared error of the DAB-positive share around each place, over 32 and 64 px."""
    difference = _positive_share(fake) - _positive_share(real)
    return sum(
        (F.avg_pool2d(difference, side, 1).square().mean() for side in (2, 4)), difference.new_zeros(())
    )


def _positive_share(images: Tensor) -> Tensor:
    """Of each 16 px cell."""
    return F.avg_pool2d(torch.sigmoid((dab(F.avg_pool2d(images, 2)) - POSITIVE_DENSITY) * 5), 8)


def structure_distance(fake: Tensor, source: Tensor) -> Tensor:
    """1 - the correlation of two single-channel images in 16 px squares: whatever the H&E shows must stay in
    its place. The squares lie at a random offset, or the network would learn their grid."""
    top, left = torch.randint(16, (2,)).tolist()

    def squares(image: Tensor) -> Tensor:
        return F.pixel_unshuffle(image[..., top : top - 16, left : left - 16].contiguous(), 16)

    a, b = (each - each.mean(1, keepdim=True) for each in (squares(fake), squares(source)))
    floor = 1e-4  # two flat squares agree
    correlation = ((a * b).mean(1) + floor) * torch.rsqrt(
        ((a * a).mean(1) + floor) * ((b * b).mean(1) + floor)
    )
    return (1 - correlation).mean()


def grid_pattern(fake: Tensor) -> Tensor:
    """How much the 16 places of a decoder's 4 px cell differ on average: a checkerboard, if they do."""
    count, bands, height, width = fake.shape
    detail = fake - F.interpolate(F.avg_pool2d(fake, 4), scale_factor=4)
    places = detail.movedim(1, -1).reshape(count, height // 4, 4, width // 4, 4, bands).mean((1, 3))
    return places.abs().mean()


def glass_distance(fake: Tensor, he: Tensor, glass: Tensor) -> Tensor:
    """Where the H&E is bright and flat for 24 px, the stain must be its own plain glass. Nowhere may it be brighter
    than white: the other losses would count a colour there that no file can hold."""
    small = F.avg_pool2d(he, 2)
    darkest = -F.max_pool2d(-small.amin(1, keepdim=True), 4)
    darkest = -F.max_pool2d(-darkest, 3, 1, 1)
    brightest = F.max_pool2d(F.max_pool2d(small.amax(1, keepdim=True), 4), 3, 1, 1)
    empty = F.interpolate(((darkest > 0.5) & (brightest - darkest < 0.12)).float(), scale_factor=8)
    return ((fake - glass.view(1, 3, 1, 1)).abs() * empty + (fake - 1).relu()).mean()
