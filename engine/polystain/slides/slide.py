"""An open slide: its geometry, and rectangles of its stored levels."""

import threading
from collections import OrderedDict
from contextlib import ExitStack
from itertools import product
from typing import Any, Self

import numpy as np

from polystain.geometry import Region
from polystain.slides.info import SlideInfo
from polystain.slides.pixels import Pixels, pasted
from polystain.slides.readers.base import WHITE, Reader, Spacing, UnreadableTileError, corrupt
from polystain_models.errors import PolystainError

CACHE_BYTES = 48 << 20
"""Neighbouring reads overlap; this holds the tiles of a few of them."""


class Slide:
    def __init__(
        self, reader: Reader, mpp: float | None, resources: ExitStack | None = None, **facts: Any
    ) -> None:
        """Takes over `resources`, and closes them with itself. `facts` are what only the file as a whole says."""
        if mpp is not None and not 0 < mpp < float("inf"):
            raise PolystainError("invalid_field", "mpp: give a positive number of µm/px")
        stated = reader.spacing if reader.spacing and reader.spacing.credible else None
        spacing = stated if mpp is None else Spacing(mpp, mpp, "user")
        self.levels = reader.levels
        self.is_fluorescence = reader.is_fluorescence
        self.info = SlideInfo(
            width=reader.levels[0].size.width,
            height=reader.levels[0].size.height,
            mpp=spacing.mpp_x if spacing else None,
            mpp_y=spacing.mpp_y if spacing else None,
            mpp_source=spacing.source if spacing else None,
            offset_x=reader.offset_px[0],
            offset_y=reader.offset_px[1],
            format=reader.format,
            levels=len(reader.levels),
            focal_plane=reader.focal_plane,
            **facts,
        )
        self.reader = reader
        self._tiles: OrderedDict[tuple[int, Region], Pixels] = OrderedDict()
        self._cached_bytes = 0
        self._lock = threading.Lock()
        self._resources = resources.pop_all() if resources else ExitStack()

    def require_mpp(self) -> float:
        return self.info.require_mpp()

    def check_readable(self) -> None:
        """Refuse a slide in which none of a spread of nine tiles on each level can be decoded."""
        spread = (
            self.read_level(index, Region(level.size.width * x // 6, level.size.height * y // 6, 1, 1))
            for index, level in enumerate(self.levels)
            for x, y in product((3, 1, 5), repeat=2)
        )
        if self.reader.is_colour and all(pixels.damaged is not None for pixels in spread):
            raise corrupt("the slide's tiles cannot be decoded")

    def read_level(self, level: int, region: Region) -> Pixels:
        """A rectangle inside a level, in that level's pixels. Thread-safe."""
        bounds, tile = self.levels[level].size.region, self.levels[level].tile
        places = (
            Region(x, y, tile.width, tile.height).clipped(bounds)
            for y in range(region.y - region.y % tile.height, region.bottom, tile.height)
            for x in range(region.x - region.x % tile.width, region.right, tile.width)
        )
        return pasted(region, ((place, self._tile(level, place)) for place in places))

    def _tile(self, level: int, place: Region) -> Pixels:
        key = level, place
        with self._lock:
            if key in self._tiles:
                self._tiles.move_to_end(key)
                return self._tiles[key]
        try:
            pixels = Pixels(self.reader.read_tile(level, place))
        except UnreadableTileError:
            shape = place.height, place.width
            pixels = Pixels(np.full((*shape, 3), WHITE, np.uint8), np.ones(shape, np.bool_))
        with self._lock:
            if key not in self._tiles:
                self._tiles[key] = pixels
                self._cached_bytes += pixels.rgb.nbytes
            while self._cached_bytes > CACHE_BYTES and len(self._tiles) > 1:
                self._cached_bytes -= self._tiles.popitem(last=False)[1].rgb.nbytes
        return pixels

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
