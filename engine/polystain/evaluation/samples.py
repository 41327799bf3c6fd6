"""Patches at the model's µm/px, with their tissue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.layout import Patch, read_rgb
from polystain.datasets.scan import tissue_pixels
from polystain.evaluation.errors import JUDGED_PX
from polystain.slides.glass import USUAL_GLASS_RGB
from polystain.slides.open import array_slide
from polystain.slides.view import View
from polystain.tissue import survey
from polystain_models.errors import PolystainError

Rgb = NDArray[np.uint8]


@dataclass(frozen=True)
class Loader:
    scale: float
    """The patches' µm/px over the model's."""
    context_px: int = 0
    """H&E patches that were cut from whole slides have this much of the slide around them."""

    def with_context(self, path: Path) -> Rgb:
        rgb = read_rgb(path)
        if self.scale != 1:
            method = cv2.INTER_AREA if self.scale < 1 else cv2.INTER_CUBIC
            rgb = np.asarray(
                cv2.resize(rgb, None, fx=self.scale, fy=self.scale, interpolation=method), np.uint8
            )
        if min(rgb.shape[:2]) < JUDGED_PX:
            raise PolystainError("invalid_dataset", f"{path} is under {JUDGED_PX} px at the model's µm/px")
        return rgb

    def inner(self, rgb: Rgb) -> Rgb:
        edge = self.context_px
        return rgb[edge : rgb.shape[0] - edge, edge : rgb.shape[1] - edge]

    def read(self, patch: Patch) -> tuple[Rgb | None, Rgb | None]:
        """The H&E with its context, and the real stain."""
        he, real = (self.with_context(path) if path else None for path in (patch.he, patch.stained))
        if he is not None and real is not None and self.inner(he).shape != real.shape:
            raise PolystainError("invalid_dataset", f"{patch.he} and {patch.stained} differ in size")
        return he, real


def tissue_of(rgb: Rgb, mpp: float) -> NDArray[np.bool_]:
    try:
        glass_rgb = survey(View(array_slide(rgb, mpp), mpp)).glass_rgb
    except PolystainError:  # blank, or so dark that no glass shows
        glass_rgb = USUAL_GLASS_RGB
    return tissue_pixels(rgb, glass_rgb, max(1, round(2 / mpp)))


def spread[Item](patches: Sequence[Item], most: int) -> list[Item]:
    """At most so many, evenly over the list."""
    count = min(most, len(patches))
    return [patches[(2 * index + 1) * len(patches) // (2 * count)] for index in range(count)]


def within_area[Item](patches: Sequence[Item], read: Callable[[Item], Rgb | None], tiles: int) -> list[Item]:
    """An even spread that has no more pixels than so many tiles of 256 px, and no more patches either."""
    first = read(patches[0]) if patches else None
    return spread(patches, max(1, tiles * 256**2 // max(256**2, 0 if first is None else first.size // 3)))
