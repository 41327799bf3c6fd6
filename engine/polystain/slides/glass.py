"""The colour of a slide's glass, and whether it is a brightfield scan at all."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region
from polystain.slides.readers.base import WHITE
from polystain.slides.view import View
from polystain_models import manifest
from polystain_models.errors import PolystainError

Colour = tuple[int, int, int]

USUAL_GLASS_RGB = (manifest.WHITE,) * 3
DIMMEST_GLASS = 130
FLAT_RANGE = 4
MAX_SAMPLE_CELLS = 1 << 18
GAPS = 12
_FINE = 8


def flat(cells: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which cells are as bright as their eight neighbours. Even the palest tissue is not."""
    green = cv2.extractChannel(cells, 1)
    even = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) <= FLAT_RANGE
    return np.asarray(even & (green.size >= 9))


def find_glass(coarse: View, blocks: Iterable[Region]) -> Colour:
    """The commonest flat, bright colour in `blocks`, which cover a view of one pixel a cell."""
    if coarse.slide.is_fluorescence:
        raise _not_brightfield("is a fluorescence scan")
    stride = math.ceil(math.sqrt(coarse.size.width * coarse.size.height / MAX_SAMPLE_CELLS))
    colours, evenness, places = [], [], []
    for block in blocks:
        cells = coarse.read(block).rgb
        colours.append(cells[::stride, ::stride].reshape(-1, 3).astype(np.int16))
        evenness.append(flat(cells)[::stride, ::stride].flatten())
        places.append(
            np.mgrid[block.y : block.bottom : stride, block.x : block.right : stride].reshape(2, -1).T
        )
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
    clear = even & ~white & _may_be_glass(sample)
    grey = clear & (darkest >= 0.9 * brightest)
    if grey.mean() >= 0.01 or clear.sum() < 0.3 * (~white).sum():  # a tinted lamp shows all over a slide
        clear = grey
    if white.mean() > 0.02 and clear.sum() <= 0.1 * (~white).sum():
        return WHITE, WHITE, WHITE
    peak = np.convolve(np.bincount(green[clear], minlength=256), np.ones(3), "same").argmax()
    # Pale stroma is flat in places too, but then much of the image is brighter than those places.
    outshone = clear.mean() < 0.3 and ((green > peak + 2) & ~white).mean() > 0.1
    if clear.mean() < 0.01 or outshone:
        level = max(USUAL_GLASS_RGB[1], round(np.percentile(brightest, 95)))
        return _in_gaps(coarse, np.concatenate(places)[np.argsort(green)[-GAPS:]]) or (level, level, level)
    return _median(sample[clear & (abs(green - peak) <= 2)])


def _may_be_glass(colours: NDArray[np.int16]) -> NDArray[np.bool_]:
    """A lamp may be warm or cold. It is never pink, as pale eosin is."""
    red, green, blue = colours.T
    darkest, brightest = colours.min(1), colours.max(1)
    pink = np.minimum(red, blue) - green > 0.03 * brightest
    return np.asarray(
        ~pink
        & (red / 2 + blue / 2 - green < 0.04 * brightest)
        & (darkest >= DIMMEST_GLASS)
        & (darkest >= 0.7 * brightest)
    )


def _in_gaps(coarse: View, cells: NDArray[np.int64]) -> Colour | None:
    """In a picture that is full of tissue, the lamp shows in the small gaps of its brightest cells."""
    fine = View(coarse.slide, coarse.mpp / _FINE, coarse.region)
    squares = [fine.read(Region(x, y, 1, 1).scaled(_FINE).grown(1)).rgb for y, x in cells.tolist()]
    colours = np.concatenate([each[1:-1, 1:-1].reshape(-1, 3) for each in squares]).astype(np.int16)
    even = np.concatenate([flat(each)[1:-1, 1:-1].flatten() for each in squares])
    clear = even & _may_be_glass(colours) & (colours[:, 1] >= np.percentile(colours[:, 1], 98) - 5)
    return _median(colours[clear]) if clear.sum() >= _FINE else None


def _median(colours: NDArray[np.int16]) -> Colour:
    red, green, blue = np.rint(np.median(colours, axis=0)).astype(int).tolist()
    return red, green, blue


def _not_brightfield(finding: str) -> PolystainError:
    return PolystainError("not_brightfield", f"the image {finding}; send a brightfield colour scan of H&E")
