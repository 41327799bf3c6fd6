"""Files that hold more than one picture: several pieces of tissue, focal planes, or a picture for each colour."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region, Size
from polystain.slides.info import Scene
from polystain.slides.limits import MAX_MPP
from polystain.slides.readers.base import Reader, SampleReader, Spacing, UnreadableTileError, spread_tiles
from polystain_models.errors import PolystainError

MOST_PLANES = 256
_BESIDE_THE_SCAN = re.compile(r"(?<![a-z])(label|macro|overview|thumbnail|preview)(?![a-z])", re.IGNORECASE)
_FLUOROPHORE = re.compile(r"dapi|hoechst|fitc|tritc|cy ?\d|opal|alexa|af ?\d{3}|gfp", re.IGNORECASE)
_PRIMARIES = {"red": 0, "r": 0, "green": 1, "g": 1, "blue": 2, "b": 2}


@dataclass(frozen=True)
class Picture:
    """One of a file's images, before any of its pixels is read."""

    size: Size
    spacing: Spacing | None
    open: Callable[[int, int], Reader]
    """Takes a focal plane and a channel."""
    name: str = ""
    planes: int = 1
    channels: Sequence[str] = field(default=("",))
    """Their names. A picture that holds its colours side by side has one."""

    @property
    def mpp(self) -> float | None:
        return self.spacing.mpp_x if self.spacing and self.spacing.credible else None

    @property
    def scene(self) -> Scene:
        stated = self.spacing if self.mpp else None
        return Scene(
            width=self.size.width,
            height=self.size.height,
            mpp=self.mpp,
            mpp_y=stated.mpp_y if stated else None,
            mpp_source=stated.source if stated else None,
        )

    def reader(self) -> Reader:
        """Its colours, in its sharpest plane."""
        if self.planes > MOST_PLANES:
            raise PolystainError(
                "slide_too_large", f"the slide has over {MOST_PLANES} focal planes; export one"
            )
        if self.planes == 1:
            return self._plane(0)
        sharpest = int(np.argmax(_sharpness(self._plane, self.planes)))
        reader = self._plane(sharpest)
        reader.focal_plane = sharpest + 1
        return reader

    def _plane(self, plane: int) -> Reader:
        if len(self.channels) != 3:
            reader = self.open(plane, 0)
            reader.is_colour &= len(self.channels) == 1
            return reader
        named = [_PRIMARIES.get(name.strip().casefold()) for name in self.channels]
        order = [named.index(band) for band in range(3)] if set(named) == {0, 1, 2} else [0, 1, 2]
        reader = _Merged([self.open(plane, channel) for channel in order])
        reader.is_fluorescence = any(map(_FLUOROPHORE.search, self.channels))
        return reader


def scenes_among(pictures: Sequence[Picture]) -> list[Picture]:
    """Without labels, overviews and reduced copies. What may be another piece of tissue is kept."""
    candidates = [each for each in pictures if not _BESIDE_THE_SCAN.search(each.name)] or list(pictures)
    largest = max(candidates, key=lambda each: each.size.width * each.size.height)

    def is_scene(picture: Picture) -> bool:
        if largest.mpp:
            same = picture.mpp is not None and abs(picture.mpp / largest.mpp - 1) < 0.01
            return same or (picture.mpp is not None and picture.mpp <= MAX_MPP and not is_copy(picture))
        return not is_copy(picture) and 64 * picture.size.width * picture.size.height > area

    def is_copy(picture: Picture) -> bool:
        return any(is_reduction(other.size, picture.size) for other in candidates)

    area = largest.size.width * largest.size.height
    return [each for each in candidates if each is largest or is_scene(each)]


def is_reduction(full: Size, other: Size) -> bool:
    scale = max(full.width, full.height) / max(other.width, other.height, 1)
    return (
        scale > 1.5
        and max(abs(full.width / scale - other.width), abs(full.height / scale - other.height)) <= 2
    )


class _Merged(SampleReader):
    def __init__(self, channels: Sequence[Reader]) -> None:
        self._channels = [each for each in channels if isinstance(each, SampleReader)]
        first = channels[0]
        self.format, self.levels, self.spacing = first.format, first.levels, first.spacing
        self.is_colour = all(not each.is_colour and each.levels == first.levels for each in channels)

    def read_samples(self, level: int, tile: Region) -> NDArray[Any]:
        return np.asarray(cv2.merge([each.read_samples(level, tile) for each in self._channels]))

    def close(self) -> None:
        for each in self._channels:
            each.close()


def _sharpness(open_plane: Callable[[int], Reader], planes: int) -> list[float]:
    """Of each plane, on the same few tiles: the darkest, which hold the most tissue."""
    found: list[float] = []
    tiles: list[Region] = []
    for plane in range(planes):
        reader, edges = open_plane(plane), 0.0
        try:
            tiles = tiles or (_darkest_tiles(reader) if reader.is_colour else [])
            for tile in tiles:
                with suppress(UnreadableTileError):
                    grey = cv2.GaussianBlur(reader.read_tile(0, tile)[..., 1].astype(np.float32), (0, 0), 0.8)
                    edges += float(cv2.Laplacian(grey, cv2.CV_32F).var())
        finally:
            reader.close()
        found.append(edges)
    return found


def _darkest_tiles(reader: Reader) -> list[Region]:
    full, coarse, darkness = reader.levels[0], reader.levels[-1], {}
    for tile in spread_tiles(coarse, 10):
        with suppress(UnreadableTileError):
            green = cv2.blur(reader.read_tile(len(reader.levels) - 1, tile)[..., 1], (5, 5))
            for part in Region(0, 0, tile.width, tile.height).split(64):
                values = np.where(green[part.slices] < 10, 255, green[part.slices])  # black is unscanned
                row, column = np.unravel_index(values.argmin(), values.shape)
                x, y = (
                    int(each * coarse.scale) for each in (tile.x + part.x + column, tile.y + part.y + row)
                )
                place = Region(
                    x - x % full.tile.width, y - y % full.tile.height, full.tile.width, full.tile.height
                )
                darkness[place.clipped(full.size.region)] = float(values.mean())
    return sorted((each for each in darkness if not each.empty), key=darkness.__getitem__)[:8]
