"""The model plane: a slide, or a region of it, at the µm/px that a model wants.

A read takes the coarsest stored level that is fine enough, averages whole blocks of it as a further pyramid
level would, and interpolates what remains, a factor below 2. Every step is anchored to the slide, not to the
rectangle asked for, so nothing drifts and neighbouring reads agree.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region, Size
from polystain.slides.pixels import Pixels, mirrored, pasted
from polystain.slides.slide import Slide
from polystain_models.manifest import WHITE

LEVEL_TOLERANCE = 1.125
"""A level this much coarser than wanted still serves: a 40x scan's second level is 0.9 to 1.1 µm/px."""
EXACT_PX = 0.05
"""Pixels are copied, not resampled, if none would be further out of place than this."""
CHUNK_PX = 2048
CUBIC_REACH_PX = 2


class View:
    def __init__(
        self,
        slide: Slide,
        mpp: float,
        region: Region | None = None,
        lamp_rgb: tuple[int, int, int] | None = None,
    ) -> None:
        """With `lamp_rgb`, the colour of the slide's glass, it is read as if that were WHITE."""
        info = slide.info
        region = info.require_inside(region)
        slide_mpp = slide.require_mpp()
        # Slide pixels to one of the view's, across and down.
        self._step = np.array([mpp / slide_mpp, mpp / (info.mpp_y or slide_mpp)])
        corner = np.array([region.x, region.y])
        self._correction = None if lamp_rgb is None else lamp_correction(lamp_rgb)
        self.slide = slide
        self.mpp = mpp
        self.region = region
        self.size = Size(*(max(1, round(side)) for side in (region.width, region.height) / self._step))
        first = -np.rint(corner / self._step)
        last = np.maximum(np.rint(((info.width, info.height) - corner) / self._step), _sides(self.size))
        self._on_slide = _between(first, last)

        adequate = self._step.min() * LEVEL_TOLERANCE
        self._level = max(i for i, level in enumerate(slide.levels) if i == 0 or level.scale <= adequate)
        level = slide.levels[self._level]
        self._block = max(1, math.floor(self._step.min() / level.scale * 1.02))
        self._reduced_size = level.size.reduced(self._block)
        # The view's corner and the side of its pixels, counted in averaged blocks.
        self._origin = (corner - (level.left, level.top)) / (level.scale * self._block)
        self._ratio = self._step / (level.scale * self._block)
        misplacement = abs(self._origin - np.rint(self._origin)) + abs(self._ratio - 1) * (last - first)
        self._exact = bool(misplacement.max() < EXACT_PX)
        self._low_pass = _low_pass(self._ratio[0]), _low_pass(self._ratio[1])

    def read(self, region: Region) -> Pixels:
        """Any rectangle: beside the view's region lies the real slide, and beyond that its mirror image."""
        pixels = mirrored(self._resampled, self._on_slide, region)
        if self._correction is None:
            return pixels
        return Pixels(np.asarray(cv2.transform(pixels.rgb, self._correction), np.uint8), pixels.damaged)

    def to_slide(self, region: Region) -> Region:
        """A rectangle of this view, in the slide plane."""
        corner = np.array([self.region.x, self.region.y])
        first, last = (np.rint(corner + self._step * p) for p in _corners(region))
        return _between(first, last).clipped(self.region)

    def _resampled(self, region: Region) -> Pixels:
        first, last = (self._origin + self._ratio * point for point in _corners(region))
        if self._exact:
            return self._source(_between(np.rint(first), np.rint(first) + _sides(region.size)))
        reach = CUBIC_REACH_PX + max(len(kernel) for kernel in self._low_pass) // 2
        place = _between(np.floor(first), np.ceil(last)).grown(reach)
        source = self._source(place)
        # OpenCV counts from the centres of pixels, and the planes from their corners.
        shift = first - (place.x, place.y) + self._ratio / 2 - 0.5
        matrix = np.column_stack([np.diag(self._ratio), shift])
        shape = region.width, region.height
        smooth = source.rgb if reach == CUBIC_REACH_PX else cv2.sepFilter2D(source.rgb, -1, *self._low_pass)
        rgb = cv2.warpAffine(smooth, matrix, shape, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
        damaged = None
        if source.damaged is not None:
            touched = cv2.dilate(source.damaged.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8))
            damaged = (
                cv2.warpAffine(touched, matrix, shape, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP) > 0
            )
        return Pixels(np.asarray(rgb, np.uint8), damaged)

    def _source(self, region: Region) -> Pixels:
        return mirrored(self._reduced, self._reduced_size.region, region)

    def _reduced(self, region: Region) -> Pixels:
        if self._block == 1:
            return self._stored(region)
        # In chunks, because a slide without a pyramid may have thousands of pixels to each of these.
        chunks = region.split(max(1, CHUNK_PX // self._block))
        return pasted(region, ((chunk, self._averaged(chunk)) for chunk in chunks))

    def _averaged(self, region: Region) -> Pixels:
        block = self._block
        stored = mirrored(self._stored, self.slide.levels[self._level].size.region, region.scaled(block))
        rgb = cv2.resize(stored.rgb, (region.width, region.height), interpolation=cv2.INTER_AREA)
        damaged = None
        if stored.damaged is not None:
            damaged = np.asarray(
                stored.damaged.reshape(region.height, block, region.width, block).any((1, 3))
            )
        return Pixels(np.asarray(rgb, np.uint8), damaged)

    def _stored(self, region: Region) -> Pixels:
        return self.slide.read_level(self._level, region)


def lamp_correction(lamp_rgb: tuple[int, int, int]) -> NDArray[np.float64]:
    """A matrix for OpenCV. What an area absorbs is a share of the lamp's light, so each colour is scaled."""
    return np.diag(WHITE / np.array(lamp_rgb))


def _low_pass(ratio: float) -> NDArray[np.float32]:
    """A Lanczos kernel that removes the detail which samples `ratio` pixels apart cannot hold."""
    if ratio <= LEVEL_TOLERANCE:
        return np.ones(1, np.float32)
    radius = math.floor(3 * ratio)
    distance = np.arange(-radius, radius + 1) / ratio
    kernel = np.sinc(distance) * np.sinc(distance / 3)
    return np.asarray(kernel / kernel.sum(), np.float32)


def _sides(size: Size) -> tuple[int, int]:
    return size.width, size.height


def _corners(region: Region) -> tuple[tuple[int, int], tuple[int, int]]:
    return (region.x, region.y), (region.right, region.bottom)


def _between(first: NDArray[np.float64], last: NDArray[np.float64]) -> Region:
    return Region(*map(int, first), *map(int, last - first))
