"""What every reader offers: a pyramid of tiles, and what the file says about them."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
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
    path: Path | None = None
    """Of a slide whose header can be asked for its patient."""
    focal_plane: int | None = None
    """From 1, where the file has several."""

    @abstractmethod
    def read_tile(self, level: int, tile: Region) -> NDArray[np.uint8]:
        """RGB for one square of the level's tile grid, cut to the level's size. Thread-safe."""

    def close(self) -> None:  # noqa: B027
        """Release files."""


class SampleReader(Reader):
    """A format that stores plain samples, of any depth and any number of bands."""

    bits: int | None = None
    """How many of 16 are in use, once that is known."""
    premultiplied = False

    @abstractmethod
    def read_samples(self, level: int, tile: Region) -> NDArray[Any]:
        """(height, width, bands), as they are stored. Thread-safe."""

    def read_tile(self, level: int, tile: Region) -> NDArray[np.uint8]:
        samples = self.read_samples(level, tile)
        if samples.dtype.itemsize == 2:
            self.bits = self.bits or self._bits_in_use()
            samples = np.minimum(samples >> (self.bits - 8), WHITE).astype(np.uint8)
        return to_rgb(samples, self.premultiplied)

    def _bits_in_use(self) -> int:
        """Cameras write 10, 12 or 14 bits into 16, and headers seldom say so. Glass comes near the top of the range."""
        brightest = 0
        for tile in spread_tiles(self.levels[-1], 4):
            with suppress(UnreadableTileError):
                values = self.read_samples(len(self.levels) - 1, tile)[..., :3]
                brightest = max(
                    brightest, int(values.max(where=values < 65535, initial=0))
                )  # not the filling
        return next(bits for bits in (8, 10, 12, 14, 16) if brightest < 1 << bits)


def spread_tiles(level: Level, count: int) -> list[Region]:
    """Up to `count` by `count` of a level's tiles, evenly over it."""
    columns, rows = (
        sorted({side * (2 * index + 1) // (2 * count) // step * step for index in range(count)})
        for side, step in ((level.size.width, level.tile.width), (level.size.height, level.tile.height))
    )
    return [
        Region(x, y, level.tile.width, level.tile.height).clipped(level.size.region)
        for y in rows
        for x in columns
    ]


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
    """Over white, from RGB or RGBA."""
    if samples.shape[2] != 4:
        return samples
    rgb = np.asarray(cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB), np.uint8)
    alpha = samples[..., 3:]
    if alpha.min() == 255:
        return rgb
    covered = rgb if premultiplied else np.rint(rgb * (alpha / np.float32(255)))
    return np.asarray(np.minimum(covered + (WHITE - alpha.astype(np.float32)), WHITE), np.uint8)
