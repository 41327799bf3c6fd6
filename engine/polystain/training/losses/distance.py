"""Distances between two images, or two sets of features."""

import torch
from torch import Tensor
from torch.nn import functional as F

from polystain.training.losses.masks import pixel_weights

PYRAMID_WEIGHTS = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1.0)
"""From the finest level to the coarsest."""


def distance(a: Tensor, b: Tensor, mask: Tensor | None = None) -> Tensor:
    """Smooth L1, d. With a binary mask M, d(a, b) + α·d(Ma, Mb) + β·d((1 − M)a, (1 − M)b)."""
    errors = F.smooth_l1_loss(a.float(), b.float(), reduction="none")
    return errors.mean() if mask is None else (errors * pixel_weights(mask)).mean()


def coarse_distance(a: Tensor, b: Tensor) -> Tensor:
    """The distance at half size, for the identity and forward regularisers."""
    return distance(F.avg_pool2d(a.float(), 3, stride=2), F.avg_pool2d(b.float(), 3, stride=2))


def pyramid_distance(a: Tensor, b: Tensor) -> Tensor:
    """Weighted L1 over a Gaussian pyramid, which forgives a pair's small misalignments. Sides exceed 32 px.

    The levels are five blurred images, each before its subsampling, and the last subsampled one.
    """
    with torch.autocast(a.device.type, enabled=False):
        # The pyramid is linear, so the difference of two pyramids is the pyramid of the difference.
        difference = a.float() - b.float()
        levels = []
        for _ in PYRAMID_WEIGHTS[:-1]:
            levels.append(_blur(difference))
            difference = levels[-1][..., ::2, ::2]
        levels.append(difference)
        terms = [weight * level.abs().mean() for weight, level in zip(PYRAMID_WEIGHTS, levels, strict=True)]
        return torch.stack(terms).mean()


def _blur(image: Tensor) -> Tensor:
    channels = image.shape[1]
    taps = image.new_tensor([1, 4, 6, 4, 1]) / 16
    kernel = torch.outer(taps, taps).expand(channels, 1, 5, 5)
    return F.conv2d(F.pad(image, (2, 2, 2, 2), mode="reflect"), kernel, groups=channels)
