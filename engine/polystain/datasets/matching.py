"""From a registered fragment to one stained patch that lies over its H&E patch."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.registration.elastic import bend, correlation
from polystain.datasets.registration.fragments import Fragment
from polystain.datasets.registration.section import Floats, Section, blur, grid, rescaled, sample, shrink
from polystain.datasets.scan import OVERVIEW_MPP, Scan, tissue_pixels
from polystain.geometry import Region
from polystain.tissue import Colour

LEAST_AGREEMENT = 0.17
_LEAST_OVERLAP = 0.8
_CLOSE_AGREEMENT = 0.5
"""Sections that agree so well share their fine detail, and can be aligned by it."""
_CONTEXT_UM = 128
_SCALE_PX = 2
_EDGE_POINTS = 8


@dataclass(frozen=True)
class Match:
    stained: NDArray[np.uint8]
    footprint: Floats
    """The patch's border on the stained slide, as x and y in the dataset's pixels."""
    tissue_share: float
    agreement: float
    good: bool


def match_patch(
    he: Scan, stained: Scan, fragments: list[Fragment], tile: Region, restained: bool
) -> Match | None:
    """None if the tile's fragment was not found, or a slide is damaged there."""
    on_overview = tile.reduced(he.factor)
    fragment = max(fragments, key=lambda candidate: candidate.tissue_in(on_overview), default=None)
    if fragment is None or not fragment.found or not fragment.tissue_in(on_overview):
        return None

    factor = max(1, round(OVERVIEW_MPP / _SCALE_PX / he.view.mpp))
    around = tile.grown(factor * math.ceil(_CONTEXT_UM / he.view.mpp / factor))
    points = rescaled(grid(around.size.reduced(factor).region), factor) + _corner(around)
    located = rescaled(fragment.locate(rescaled(points, 1 / he.factor)), he.factor)
    source = Region(*cv2.boundingRect(located.reshape(-1, 2))).grown(8 * factor)
    he_rgb, stained_rgb = he.read(around), stained.read(source)
    if he_rgb is None or stained_rgb is None:
        return None

    fixed, moving = _section(he_rgb, he.glass_rgb, factor), _section(stained_rgb, stained.glass_rgb, factor)
    warp = rescaled(located - _corner(source), 1 / factor)
    warp = bend(fixed, moving, warp, factor=1, scale_px=_SCALE_PX, outline_weight=2)
    inner = tile.within(around)
    judged = inner.reduced(factor).slices
    warped = moving.warped(warp)
    agreement = correlation(fixed.texture(_SCALE_PX)[judged], warped.texture(_SCALE_PX)[judged])
    one, other = fixed.tissue[judged], warped.tissue[judged]
    overlap = 2 * np.minimum(one, other).sum() / (one.sum() + other.sum() + 1e-6)
    good = bool(agreement >= max(LEAST_AGREEMENT, fragment.chance) and overlap >= _LEAST_OVERLAP)

    if agreement >= _CLOSE_AGREEMENT:
        for _ in range(2):
            warp = bend(fixed, moving, warp, factor=1, scale_px=1, outline_weight=0)
    warp = sample(rescaled(warp, factor), rescaled(grid(around.size.region), 1 / factor))
    # Only now, after the judgement: a dense flow makes even unrelated tissue correlate.
    if good and restained:
        warp = sample(warp, grid(around.size.region) + _flow(he_rgb, _resampled(stained_rgb, warp)))
    warp = warp[inner.slices]
    return Match(
        _resampled(stained_rgb, warp), _border(warp) + _corner(source), float(other.mean()), agreement, good
    )


def _section(rgb: NDArray[np.uint8], glass_rgb: Colour, factor: int) -> Section:
    small = np.rint(shrink(rgb.astype(np.float32), factor)).astype(np.uint8)
    return Section.of(small, tissue_pixels(small, glass_rgb, _SCALE_PX))


def _flow(he_rgb: NDArray[np.uint8], stained_rgb: NDArray[np.uint8]) -> Floats:
    """The shift of each pixel, for two stains of the very same section."""
    equaliser = cv2.createCLAHE(4.0)
    greys = [equaliser.apply(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)) for rgb in (he_rgb, stained_rgb)]
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*greys, None)  # type: ignore[call-overload]
    # Smoothed, so that it moves nuclei and cannot reshape them.
    return blur(flow, 8)


def _resampled(rgb: NDArray[np.uint8], warp: Floats) -> NDArray[np.uint8]:
    x, y = cv2.split(warp)
    return np.asarray(cv2.remap(rgb, x, y, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT), np.uint8)


def _border(warp: Floats) -> Floats:
    step = max(1, len(warp) // _EDGE_POINTS)
    return np.concatenate([warp[0, ::step], warp[::step, -1], warp[-1, ::-step], warp[::-step, 0]])


def _corner(region: Region) -> Floats:
    return np.array([region.x, region.y], np.float32)
