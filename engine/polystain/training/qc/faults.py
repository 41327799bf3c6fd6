"""Faults drawn onto clean H&E, for the H&E discriminator to learn from.

Each function takes one image, (3, H, W), and a strength from 0 (the mildest that is plain to see) to 1, and
returns the spoilt image and where it is spoilt, (H, W) from 0 to 1.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from polystain.training.colour import density, from_density, scale_dyes

Rng = np.random.Generator
Spoilt = tuple[Tensor, Tensor]

_INKS = (
    (0.1, 0.55, 0.3),
    (0.1, 0.25, 0.7),
    (0.1, 0.1, 0.12),
    (0.95, 0.2, 0.1),
    (0.1, 0.55, 0.6),
    (0.9, 0.6, 0.1),
)


def soften(image: Tensor, sigma_px: float) -> Tensor:
    pixels = image.movedim(0, -1).contiguous().numpy()
    return torch.from_numpy(cv2.GaussianBlur(pixels, (0, 0), sigma_px)).movedim(-1, 0)


def noise(image: Tensor, grain_px: int) -> Tensor:
    """Smooth, with a deviation near 1."""
    height, width = image.shape[1:]
    coarse = torch.randn(height // grain_px + 2, width // grain_px + 2).numpy()
    return torch.from_numpy(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))


def _grid(image: Tensor) -> tuple[Tensor, Tensor]:
    """Rows and columns, from the centre."""
    height, width = image.shape[1:]
    return torch.arange(height)[:, None] - height / 2, torch.arange(width)[None] - width / 2


def _stripe(image: Tensor, width_px: float, rng: Rng) -> Tensor:
    """How far inside a wavering stripe each pixel lies, in pixels."""
    rows, columns = _grid(image)
    angle = rng.uniform(0, math.tau)
    offset = rng.uniform(-1, 1) * (0.25 * len(rows) + 0.3 * width_px)
    across = (
        rows * math.sin(angle) + columns * math.cos(angle) - offset + rng.uniform(0, 8) * noise(image, 64)
    )
    return width_px / 2 - across.abs()


def blur(image: Tensor, strength: float, rng: Rng) -> Spoilt:
    """From a Gaussian of 1.2 px to one of 5."""
    return soften(image, 1.2 + 3.8 * strength), torch.ones(image.shape[1:])


def stain_strength(image: Tensor, strength: float, rng: Rng) -> Spoilt:
    """Both dyes or the haematoxylin from 3.5 to 6 times too weak, or both from 2.8 to 4.8 times too strong.
    Labs differ by less than that on purpose."""
    factor = 3.5 + 2.5 * strength
    gains = ((1 / factor, 1 / factor), (1 / factor**1.3, 1), (0.8 * factor, 0.8 * factor))[rng.integers(3)]
    return scale_dyes(image[None], *gains)[0], torch.ones(image.shape[1:])


def ink(image: Tensor, strength: float, rng: Rng) -> Spoilt:
    """A marker's stroke on the coverslip, from 35% opaque."""
    where = torch.sigmoid(_stripe(image, 40 * 10 ** rng.random(), rng) / rng.uniform(1, 10))
    colour = torch.tensor(_INKS[rng.integers(len(_INKS))] + rng.uniform(-0.1, 0.1, 3)).float().clamp(0.03, 1)
    mottle = 1 + rng.uniform(0, 0.2) * noise(image, int(rng.integers(4, 48)))
    opacity = (where * (0.35 + 0.65 * strength) * mottle).clamp(0, 1)
    if rng.random() < 0.7:  # dye absorbs light; pigment covers
        return from_density(density(image) - 1.3 * opacity * colour.log()[:, None, None]), where
    return image.lerp(colour[:, None, None] * 2 - 1, opacity), where


def fold(image: Tensor, strength: float, rng: Rng) -> Spoilt:
    """A band where one or two more layers of the section lie on it, out of the plane of focus."""
    where = torch.sigmoid(_stripe(image, 20 * 8 ** rng.random(), rng) / rng.uniform(0.7, 3))
    shifts = rng.integers(20, 90, (2, 2)).tolist()
    first, second = (density(image.flip(i + 1).roll(shift, (1, 2))) for i, shift in enumerate(shifts))
    layers = soften(0.8 * first + 2 * strength**0.7 * second, rng.uniform(0.3, 2))
    return from_density(density(image) + where * layers), where


def droplet(image: Tensor, strength: float, rng: Rng) -> Spoilt:
    """Water or air under the coverslip: a lens with a dark rim."""
    rows, columns = _grid(image)
    rows, columns = (each - rng.uniform(-0.25, 0.25) * len(rows) for each in (rows, columns))
    radius = rng.uniform(24, 110)
    inside = radius - torch.hypot(rows, columns * rng.uniform(0.85, 1.15))
    where = torch.sigmoid(inside)
    pull = rng.uniform(0, 0.25) * where
    grid_rows, grid_columns = _grid(image)
    grid = torch.stack(
        [
            (grid_columns - pull * columns + 0.5) / image.shape[2],
            (grid_rows - pull * rows + 0.5) / image.shape[1],
        ],
        -1,
    )
    lens = F.grid_sample(image[None], 2 * grid[None], padding_mode="border", align_corners=False)[0]
    haze = torch.tensor(rng.uniform(0.3, 1)).float()
    lens = soften(lens, 0.7 + 1.5 * strength * rng.random()).lerp(
        haze, rng.uniform(0.1, 0.25 + 0.3 * strength)
    )
    rim = (0.5 + 1.3 * strength) * torch.exp(-((inside / rng.uniform(1.5, 7)) ** 2))
    return from_density(density(image.lerp(lens, where)) + rim), torch.sigmoid(inside + 6)


DRAWN: dict[str, Callable[[Tensor, float, Rng], Spoilt]] = {
    fault.__name__: fault for fault in (blur, stain_strength, ink, fold, droplet)
}
"""By their names in FAULTS. The one other fault, `not_he`, comes from the real stains."""
