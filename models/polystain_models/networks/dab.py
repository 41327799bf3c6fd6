"""A DAB picture, composed from the H&E and a marker's maps by Beer and Lambert's law.

Its nuclei are the H&E's own, so each is in its place and blue, and glass stays glass, whatever the network says.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from polystain_models.manifest import WHITE
from polystain_models.networks.layers import local_mean
from polystain_models.networks.marker import MARKER_PX, MarkerMaps

HAEMATOXYLIN = (0.74, 0.64, 0.33)
DAB = (0.33, 0.62, 0.88)
"""Optical densities in red, green and blue."""

_EDGE = 3.0
"""Presence goes from none to all within a third of a logit. Doubt drawn as a haze would read as a weak stain."""
_AROUND_PX = 4


def amount(maps: MarkerMaps) -> Tensor:
    """Of DAB in a cell's stained part."""
    return (maps.presence.float() * _EDGE + 0.5).clamp_(0, 1) * (0.85 + 1.0 * maps.density.float().sigmoid())


def compose(he: Tensor, dab: Tensor, nuclear: bool) -> Tensor:
    """Both pictures are in [-1, 1], and `dab` is an `amount`."""
    red, green = (
        he[:, band : band + 1].float().add(1).mul_(127.5 / WHITE).clamp_(0.03, 1).log_().neg_()
        for band in (0, 1)
    )
    # Both dyes absorb green, and eosin little red. Labs differ in how much of each they use, so a pixel is
    # measured against the tissue around it.
    blue = torch.sub(red, green, alpha=0.2).clamp_(min=0)
    coarse = torch.cat([F.avg_pool2d(each, _AROUND_PX) for each in (blue, green)], 1)
    weight = coarse[:, 1:].clamp(0.01, 0.2)
    usual = local_mean(coarse * weight, 7) / local_mean(weight, 7)
    usual = torch.cat([usual[:, :1] + 0.05, usual[:, 1:].clamp(0.16, 0.7) - 0.04], 1).reciprocal_()
    per_blue, per_green = F.interpolate(usual, scale_factor=_AROUND_PX, mode="bilinear").split(1, 1)
    blue, body = blue.mul_(per_blue), (green.sub_(0.05) * per_green).clamp_(0, 2.5)
    body = body / (0.45 + 0.55 * body)
    nucleus = (blue - 1.0).mul_(1 / 0.55).clamp_(0, 1)
    haematoxylin = nucleus * (0.32 + 0.16 * blue.clamp_(max=3)) + 0.16 * body
    dab = F.interpolate(dab, scale_factor=MARKER_PX, mode="bilinear")
    dab = dab * (nucleus if nuclear else body * (1 - 0.9 * nucleus))
    light = [
        torch.add(haematoxylin * -first, dab, alpha=-second).exp_()
        for first, second in zip(HAEMATOXYLIN, DAB, strict=True)
    ]
    return torch.cat(light, 1).mul_(WHITE / 127.5).sub_(1).to(he.dtype)
