"""Our own losses, for pairs of consecutive sections: their structures match, and their single cells don't."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F


def pooled_distance(fake: Tensor, real: Tensor) -> Tensor:
    """L1 between the mean colours of 8, 16 and 32 px squares."""
    levels = [F.avg_pool2d(fake - real, 8)]
    for _ in range(2):
        levels.append(F.avg_pool2d(levels[-1], 2))
    return torch.stack([level.abs().mean() for level in levels]).mean()


def placement_distance(fake: Tensor, real: Tensor) -> Tensor:
    """1 - the correlation of the structures between 8 and 72 px. Where sections match only roughly, L1 is least
    for a flat mean colour; this says where each colour belongs, and leaves the contrast to `texture_distance`."""
    a, b = (
        (coarse - F.avg_pool2d(coarse, 9, 1, 4, count_include_pad=False)).flatten(1)
        for coarse in (F.avg_pool2d(each, 8) for each in (fake, real))
    )
    return 1 - ((a * b).sum(1) * torch.rsqrt(a.square().sum(1) * b.square().sum(1) + 1)).mean()


def texture_distance(fake: Tensor, real: Tensor, paired: bool) -> Tensor:
    """The sliced Wasserstein distance between 5 px squares, at four scales: the same colours and grain, wherever
    they lie. Pairs are compared tile by tile, and other batches as a whole."""
    both, distances = torch.cat([fake, real]), []
    for stride in (6, 3, 1, 1):
        directions = F.normalize(torch.randn(16, 75), dim=1).view(16, 3, 5, 5).to(both.device)
        top, left = torch.randint(stride, (2,)).tolist()
        made, wanted = (
            each.movedim(1, 0).flatten(2 if paired else 1).contiguous().sort().values
            for each in F.conv2d(both[..., top:, left:], directions, stride=stride).chunk(2)
        )
        distances.append(F.l1_loss(made, wanted))
        both = F.avg_pool2d(both, 2)
    return torch.stack(distances).mean()


def structure_distance(fake: Tensor, source: Tensor, where: Tensor | None = None) -> Tensor:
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
    return ((1 - correlation) * (1 if where is None else squares(where).mean(1))).mean()


def grid_pattern(fake: Tensor) -> Tensor:
    """How much the 16 places of a decoder's 4 px cell differ on average: a checkerboard, if they do."""
    count, bands, height, width = fake.shape
    detail = fake - F.interpolate(F.avg_pool2d(fake, 4), scale_factor=4)
    places = detail.movedim(1, -1).reshape(count, height // 4, 4, width // 4, 4, bands).mean((1, 3))
    return places.abs().mean()


def unsteadiness(fake: Tensor, he: Tensor, stain: Callable[[Tensor], Tensor]) -> Tensor:
    """L1 from the stain of the same H&E, moved by part of a decoder's 4 px cell. Grain that the network makes up is
    tied to those cells, and what it sees in the tissue is not. `he` is not recoloured, so colour must not matter."""
    down, right = divmod(int(torch.randint(1, 16, ())), 4)
    with torch.no_grad():
        again = stain(he.roll((down, right), (2, 3))).roll((-down, -right), (2, 3))
    return (fake - again)[..., 8:-8, 8:-8].abs().mean()


def glass_distance(fake: Tensor, he: Tensor, glass: Tensor) -> Tensor:
    """Where the H&E is bright and flat for 24 px, the stain must be its own plain glass. Nowhere may it be brighter
    than white: the other losses would count a colour there that no file can hold."""
    small = F.avg_pool2d(he, 2)
    darkest = -F.max_pool2d(-small.amin(1, keepdim=True), 4)
    darkest = -F.max_pool2d(-darkest, 3, 1, 1)
    brightest = F.max_pool2d(F.max_pool2d(small.amax(1, keepdim=True), 4), 3, 1, 1)
    empty = F.interpolate(((darkest > 0.5) & (brightest - darkest < 0.12)).float(), scale_factor=8)
    return ((fake - glass.view(1, 3, 1, 1)).abs() * empty + (fake - 1).relu()).mean()
