"""The colour of a slide's glass, and whether it is a brightfield scan at all."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region
from polystain.slides.readers.base import WHITE
from polystain.slides.view import View
from polystain_models.errors import PolystainError

Colour = tuple[int, int, int]

USUAL_GLASS_RGB = (243, 243, 243)
DIMMEST_GLASS = 130
FLAT_RANGE = 4
MAX_SAMPLE_CELLS = 1 << 18


def flat(cells: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which cells are as bright as their eight neighbours. Even the palest tissue is not."""
    green = cv2.extractChannel(cells, 1)
    even = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) <= FLAT_RANGE
    return np.asarray(even & (green.size >= 9))


def find_glass(coarse: View, blocks: Iterable[Region]) -> Colour:
    """The commonest flat, bright and nearly grey colour in `blocks`, which cover a view of one pixel a cell."""
    if coarse.slide.is_fluorescence:
        raise _not_brightfield("is a fluorescence scan")
    stride = math.ceil(math.sqrt(coarse.size.width * coarse.size.height / MAX_SAMPLE_CELLS))
    colours, evenness = [], []
    for block in blocks:
        cells = coarse.read(block).rgb
        colours.append(cells[::stride, ::stride].reshape(-1, 3).astype(np.int16))
        evenness.append(flat(cells)[::stride, ::stride].flatten())
    sample, even = np.concatenate(colours), np.concatenate(evenness)
    red, green, blue = sample.T
    darkest, brightest = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)

    # Some converters paint unscanned areas black, but then the rest shows glass.
    if (darkest < 25).mean() > 0.5 and (darkest > 180).sum() <= 0.05 * (darkest >= 25).sum():
        raise _not_brightfield("is dark, like a fluorescence scan")
    if (brightest - darkest).max() <= 1 and (~even & (green < 200)).mean() > 0.15:
        raise _not_brightfield("is grey")

    # Pure white is the filling of unscanned areas, unless there is no other glass.
    white = darkest == WHITE
    pink = np.minimum(red, blue) - green > 0.03 * brightest
    clear = even & ~white & ~pink & (darkest >= DIMMEST_GLASS) & (darkest >= 0.9 * brightest)
    if white.mean() > 0.02 and clear.sum() <= 0.1 * (~white).sum():
        return WHITE, WHITE, WHITE
    peak = np.convolve(np.bincount(green[clear], minlength=256), np.ones(3), "same").argmax()
    # Pale stroma is flat in places too, but then much of the image is brighter than those places.
    outshone = clear.mean() < 0.3 and ((green > peak + 2) & ~white).mean() > 0.1
    if clear.mean() < 0.01 or outshone:
        level = max(USUAL_GLASS_RGB[1], round(np.percentile(brightest, 95)))
        return level, level, level
    glass = np.median(sample[clear & (abs(green - peak) <= 2)], axis=0)
    return round(glass[0]), round(glass[1]), round(glass[2])


def _not_brightfield(finding: str) -> PolystainError:
    return PolystainError("not_brightfield", f"the image {finding}; send a brightfield colour scan of H&E")
