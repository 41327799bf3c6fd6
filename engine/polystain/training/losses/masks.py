"""Which pixels of a real stain are positive, and how much each pixel then weighs."""

from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from polystain_models.schema import Record

Degrees = Annotated[float, Field(ge=0, le=360)]
Share = Annotated[float, Field(ge=0, le=1)]


class HsvRange(Record):
    """Inclusive bounds. A hue range whose first bound is the larger wraps through red: (330, 50)."""

    hue: tuple[Degrees, Degrees] = (0.0, 360.0)
    saturation: tuple[Share, Share] = (0.0, 1.0)
    value: tuple[Share, Share] = (0.0, 1.0)

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.saturation[0] > self.saturation[1] or self.value[0] > self.value[1]:
            raise ValueError("saturation and value are given as (lowest, highest)")
        return self


DAB = HsvRange(hue=(330, 50), saturation=(0.09, 1), value=(0, 0.95))
"""The brown of diaminobenzidine, against haematoxylin's blue and against glass."""


def stain_mask(image: Tensor, hsv: HsvRange) -> Tensor:
    """1 where the pixel lies in the range and 0 elsewhere: (N, 1, H, W), float32, without gradient."""
    rgb = (image.detach().float().clamp(-1, 1) + 1) / 2
    red, green, blue = rgb.unbind(1)
    value = rgb.amax(1)
    chroma = value - rgb.amin(1)
    saturation = chroma / value.clamp_min(1e-8)
    span = chroma.clamp_min(1e-8)
    sector = torch.where(
        value == red,
        (green - blue) / span,
        torch.where(value == green, 2 + (blue - red) / span, 4 + (red - green) / span),
    )
    hue = 60 * sector % 360
    first, last = hsv.hue
    in_hue = _within(hue, hsv.hue) if first <= last else (hue >= first) | (hue <= last)
    return (in_hue & _within(saturation, hsv.saturation) & _within(value, hsv.value)).unsqueeze(1).float()


def pixel_weights(mask: Tensor) -> Tensor:
    """1 + αM + β(1 − M), where β is each tile's positive share and α = 1 − β."""
    mask = mask.float()
    beta = mask.mean((1, 2, 3), keepdim=True)
    return 1 + (1 - beta) * mask + beta * (1 - mask)


def _within(values: Tensor, bounds: tuple[float, float]) -> Tensor:
    return (values >= bounds[0]) & (values <= bounds[1])
