"""What every reader offers: a pyramid of tiles, and what the file says about them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region, Size
from polystain.slides.limits import NONSENSE_MPP
from polystain_models.errors import PolystainError

WHITE = 255
"""What transparent and unscanned areas read as."""


@dataclass(frozen=True)
class Level:
    size: Size
    tile: Size
    scale: float = 1.0
    """Slide pixels to one of this level's, along each axis."""
    left: float = 0.0
    top: float = 0.0
    """The level's corner in the slide plane: a little below zero where the bounds cut one of its pixels."""


@dataclass(frozen=True)
class Spacing:
    mpp_x: float
    mpp_y: float
    source: str

    @property
    def credible(self) -> bool:
        return 0 < self.mpp_x < NONSENSE_MPP and 0 < self.mpp_y < NONSENSE_MPP


class UnreadableTileError(Exception):
    """One tile is damaged; others may be whole."""


class Reader(ABC):
    format: str
    levels: tuple[Level, ...]
    """Finest first."""
    spacing: Spacing | None = None
    offset_px: tuple[int, int] = (0, 0)
    is_colour: bool = True
    is_fluorescence: bool = False
    """By the file's own word. Most formats don't say."""
    description: str = ""
    """Header text, which may name the patient. It serves only to recognise Polystain's own results."""

    @abstractmethod
    def read_tile(self, level: int, tile: Region) -> NDArray[np.uint8]:
        """RGB for one square of the level's tile grid, cut to the level's size. Thread-safe."""

    def close(self) -> None:  # noqa: B027
        """Release files."""


def corrupt(what: str) -> PolystainError:
    return PolystainError("slide_corrupt", f"{what}; copy or export the slide again")


def whole_scale(full: Size, reduced: Size) -> int | None:
    """The whole factor between two levels, if their sizes differ from it by rounding alone.

    Writers drop or pad the last odd pixels, so a level of 10249 // 4 rows is 4x, not 4.0004x.
    """
    ratio = max(full.width, full.height) / max(reduced.width, reduced.height)
    for factor in (2 ** round(np.log2(max(ratio, 1))), round(ratio)):
        if abs(full.width / factor - reduced.width) < 1 and abs(full.height / factor - reduced.height) < 1:
            return int(factor)
    return None


def to_rgb(samples: NDArray[Any], premultiplied: bool = False) -> NDArray[np.uint8]:
    """8-bit RGB over white, from 8- or 16-bit RGB or RGBA."""
    if samples.dtype.itemsize == 2:
        samples = (samples >> 8).astype(np.uint8)
    if samples.shape[2] == 3:
        return samples
    rgb = np.asarray(cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB), np.uint8)
    alpha = samples[..., 3:]
    if alpha.min() == 255:
        return rgb
    covered = rgb if premultiplied else np.rint(rgb * (alpha / np.float32(255)))
    return np.asarray(np.minimum(covered + (WHITE - alpha.astype(np.float32)), WHITE), np.uint8)
