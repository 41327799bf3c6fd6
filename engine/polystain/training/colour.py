"""Stain amounts by colour deconvolution, and the recolouring that imitates other labs and scanners."""

import math

import torch
from torch import Tensor

from polystain.positive import POSITIVE_DAB, RGB_FROM_HED

POSITIVE_DENSITY = POSITIVE_DAB * -math.log(1e-6)
"""The threshold of `polystain.positive`, in natural optical density."""


def density(images: Tensor) -> Tensor:
    """Optical density, per channel."""
    return -torch.log((images.float() * 0.5 + 0.5).clamp(min=0.02))


def from_density(densities: Tensor) -> Tensor:
    return (torch.exp(-densities) * 2 - 1).clamp_(-1, 1)


def haematoxylin(images: Tensor) -> Tensor:
    """High where a pixel is blue, and below zero where it is brown: a nucleus must not be merely dark. Unlike
    full deconvolution it leaves out green, whose large weights a network could play on."""
    red, _, blue = density(images).split(1, dim=1)
    return torch.sub(red, blue, alpha=0.6)


def dab(images: Tensor) -> Tensor:
    weights: Tensor = torch.linalg.inv(torch.tensor(RGB_FROM_HED))[:, 2].to(images.device)
    return (density(images) * weights.view(1, 3, 1, 1)).sum(1, keepdim=True)


def recolour(images: Tensor, strength: float | Tensor) -> Tensor:
    """Vary each image's amount and hue of both dyes, and its glass. At strength 1, each dye varies by about a
    quarter, as between batches of one lab; 2 spans most labs. Glass stays glass."""
    count = len(images)
    scale = torch.as_tensor(strength, dtype=torch.float32).reshape(-1, 1, 1)

    def spread(*shape: int) -> Tensor:
        return (torch.rand(count, *shape) * 2 - 1) * scale

    stains = torch.tensor(RGB_FROM_HED)
    gains = torch.exp(0.15 * spread(3, 1) + 0.15 * spread(1, 1))
    mixing = torch.linalg.inv(stains) @ (gains * stains * torch.exp(0.12 * spread(3, 3)))
    veil = 0.02 * spread(1, 1) + 0.008 * spread(1, 3)
    pixels = density(images).movedim(1, -1)
    mixed = torch.baddbmm(veil.to(images.device), pixels.flatten(1, 2), mixing.to(images.device))
    return from_density(mixed.view(pixels.shape).movedim(-1, 1))


def scale_dyes(images: Tensor, haematoxylin: float, eosin: float) -> Tensor:
    """More or less of each dye, on the same glass."""
    stains = torch.tensor(RGB_FROM_HED)
    gains = torch.tensor([haematoxylin, eosin, (haematoxylin * eosin) ** 0.5], dtype=torch.float32)
    mixing = (torch.linalg.inv(stains) * gains @ stains).to(images.device)
    pixels = density(images).movedim(1, -1)
    glass = pixels.amin((1, 2), keepdim=True).clamp(max=0.1)
    return from_density(((pixels - glass) @ mixing + glass).movedim(-1, 1))
