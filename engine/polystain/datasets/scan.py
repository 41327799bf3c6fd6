"""A slide as `prepare` sees it: pixels at the dataset's µm/px, and an overview of bounded size."""

import itertools
import math
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.registration.section import Section, blur
from polystain.geometry import Region
from polystain.slides.glass import USUAL_GLASS_RGB, Colour
from polystain.slides.slide import Slide
from polystain.slides.view import View
from polystain.tissue import survey

LEAST_TISSUE = 0.1
OVERVIEW_MPP = 8.0
_OVERVIEW_PX = 2560
_DARKER_THAN_GLASS = 12.0
_SMOOTH = 1.5


def overview_factor(slides: list[Slide], mpp: float) -> int:
    """Dataset pixels to one of the overview's. Slides that are compared need the same."""
    sizes = [View(slide, mpp).size for slide in slides]
    longest = max(max(size.width, size.height) for size in sizes)
    return max(round(OVERVIEW_MPP / mpp), math.ceil(longest / _OVERVIEW_PX))


class Scan:
    def __init__(self, slide: Slide, mpp: float, factor: int, is_he: bool = False) -> None:
        """An H&E is corrected for its lamp, as it will be when it is stained."""
        found = survey(View(slide, mpp))
        lamp_rgb = found.glass_rgb if is_he else None
        self.view = View(slide, mpp, lamp_rgb=lamp_rgb)
        self.factor = factor
        coarse = View(slide, mpp * factor, lamp_rgb=lamp_rgb)
        self.overview = coarse.read(self.view.size.reduced(factor).region).rgb
        self.glass_rgb = USUAL_GLASS_RGB if is_he else found.glass_rgb
        squares = found.squares(self.view.size.region).view(np.uint8)
        likely = cv2.resize(squares, self.overview.shape[1::-1], interpolation=cv2.INTER_NEAREST) > 0
        self.haze = _DARKER_THAN_GLASS if is_he else _haze(self.overview, self.glass_rgb)
        self.tissue = tissue_pixels(self.overview, self.glass_rgb, 1, self.haze) & likely

    def section(self) -> Section:
        return Section.of(self.overview, self.tissue)

    def tiles(self, side_px: int) -> Iterator[Region]:
        """The squares of a grid, centred on the slide, that hold enough tissue."""
        size = self.view.size
        spare_x, spare_y = size.width % side_px, size.height % side_px
        for tile in Region(spare_x // 2, spare_y // 2, size.width - spare_x, size.height - spare_y).split(
            side_px
        ):
            if self.tissue[tile.reduced(self.factor).slices].mean() >= LEAST_TISSUE:
                yield tile

    def parts(self, side_px: int) -> Iterator[Region]:
        """Equal parts of about this side that cover the whole slide, and hold any tissue. Labels are too few to
        lose those at the edge."""
        size = self.view.size
        rows, columns = (
            itertools.pairwise(np.linspace(0, side, max(1, round(side / side_px)) + 1, dtype=int).tolist())
            for side in (size.height, size.width)
        )
        for (top, bottom), (left, right) in itertools.product(rows, columns):
            part = Region(left, top, right - left, bottom - top)
            if self.tissue[part.reduced(self.factor).slices].any():
                yield part

    def keep_only(self, points: NDArray[np.float32]) -> None:
        """The pieces of tissue in which many of these (x, y) of the overview lie."""
        pieces = np.asarray(cv2.connectedComponents(self.tissue.view(np.uint8))[1], np.int32)
        x, y = np.rint(points).astype(int).clip(0, np.array(pieces.shape[::-1]) - 1).T
        hits = np.bincount(pieces[y, x], minlength=pieces.max() + 1)
        self.tissue &= (hits > 0.1 * np.bincount(pieces.ravel()))[pieces]

    def read(self, region: Region) -> NDArray[np.uint8] | None:
        """None where the file is damaged."""
        pixels = self.view.read(region)
        return None if pixels.damaged is not None and pixels.damaged.any() else pixels.rgb


def _darkness(rgb: NDArray[np.uint8], glass_rgb: Colour) -> NDArray[np.float32]:
    return np.asarray((np.array(glass_rgb, np.float32) - rgb).max(2))


def _haze(overview: NDArray[np.uint8], glass_rgb: Colour) -> float:
    """How dark the glass gets. Dye that has dried on it is smooth, and far paler than the stained tissue."""
    darkness = _darkness(overview, glass_rgb)
    smooth = blur(abs(darkness - blur(darkness, 2)), 2) < _SMOOTH
    tissue = darkness[~smooth & (darkness > _DARKER_THAN_GLASS)]
    if not (smooth.any() and len(tissue)):
        return _DARKER_THAN_GLASS
    dirt = 2 * np.quantile(darkness[smooth], 0.995)
    return max(_DARKER_THAN_GLASS, float(min(dirt, 0.4 * np.median(tissue))))


def tissue_pixels(
    rgb: NDArray[np.uint8], glass_rgb: Colour, scale_px: int, haze: float = _DARKER_THAN_GLASS
) -> NDArray[np.bool_]:
    """Registration needs the edge of the tissue to the pixel, which the cells of `polystain.tissue` don't give."""
    dark = (blur(_darkness(rgb, glass_rgb), 0.75 * scale_px) > haze).view(np.uint8)
    closed = cv2.morphologyEx(dark, cv2.MORPH_CLOSE, np.ones((2 * scale_px + 1,) * 2))
    return cv2.morphologyEx(closed, cv2.MORPH_OPEN, np.ones((4 * scale_px + 1,) * 2)) > 0
