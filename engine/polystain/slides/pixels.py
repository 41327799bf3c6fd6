"""What a read returns, and how reads are put together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region


@dataclass(frozen=True)
class Pixels:
    rgb: NDArray[np.uint8]
    """(height, width, 3)."""
    damaged: NDArray[np.bool_] | None = None
    """(height, width), true where tiles could not be read; `rgb` is white there. None when all is whole."""


def pasted(region: Region, pieces: Iterable[tuple[Region, Pixels]]) -> Pixels:
    """`region`, filled from pieces that cover it."""
    rgb = np.empty((region.height, region.width, 3), np.uint8)
    damaged = None
    for place, piece in pieces:
        shared = place.clipped(region)
        source, target = shared.within(place).slices, shared.within(region).slices
        rgb[target] = piece.rgb[source]
        if piece.damaged is not None:
            damaged = np.zeros(rgb.shape[:2], np.bool_) if damaged is None else damaged
            damaged[target] = piece.damaged[source]
    return Pixels(rgb, damaged)


def mirrored(read: Callable[[Region], Pixels], bounds: Region, region: Region) -> Pixels:
    """`region` of an image that `read` gives within `bounds`, and that is mirrored at their edges."""
    if region.clipped(bounds) == region:
        return read(region)
    columns = _fold(region.x, region.right, bounds.x, bounds.width)
    rows = _fold(region.y, region.bottom, bounds.y, bounds.height)
    x, y = int(columns.min()), int(rows.min())
    inside = read(Region(x, y, int(columns.max()) + 1 - x, int(rows.max()) + 1 - y))
    return Pixels(
        inside.rgb.take(rows - y, 0).take(columns - x, 1),
        None if inside.damaged is None else inside.damaged.take(rows - y, 0).take(columns - x, 1),
    )


def _fold(start: int, stop: int, first: int, length: int) -> NDArray[np.int64]:
    phase = (np.arange(start, stop) - first) % (2 * length)
    return first + np.minimum(phase, 2 * length - 1 - phase)
