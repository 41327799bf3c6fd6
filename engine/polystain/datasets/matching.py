"""From a registered fragment to one stained patch that lies over its H&E patch."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.registration.elastic import bend, correlation
from polystain.datasets.registration.fragments import CHANCE_QUANTILE, Fragment
from polystain.datasets.registration.section import Floats, Section, blur, grid, rescaled, sample, shrink
from polystain.datasets.scan import OVERVIEW_MPP, Scan, tissue_pixels
from polystain.geometry import Region, Size

LEAST_AGREEMENT = 0.17
_SURE_MM2 = 0.15
"""Less tissue than this has to agree better: chance agreement falls with the root of the area."""
_CERTAIN_AGREEMENT = 0.7
_LEAST_AGREEING = 0.7
_LEAST_OVERLAP = 0.85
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

    fixed, moving = _section(he_rgb, he, factor), _section(stained_rgb, stained, factor)
    warp = rescaled(located - _corner(source), 1 / factor)
    warp = bend(fixed, moving, warp, factor=1, scale_px=_SCALE_PX, outline_weight=2)
    inner = tile.within(around)
    judged = inner.reduced(factor).slices
    warped = moving.warped(warp)
    agreement, good = _judge(fixed, warped, judged, factor * he.view.mpp, fragment.chance)

    if agreement >= _CLOSE_AGREEMENT:
        finer = max(1, factor // 2)
        warp, factor = _enlarged(warp, factor / finer, around.size.reduced(finer)), finer
        fixed, moving = (
            _section(he_rgb, he, factor),
            _section(stained_rgb, stained, factor),
        )
        for _ in range(2):
            warp = bend(fixed, moving, warp, factor=1, scale_px=1, outline_weight=0)
    warp = _enlarged(warp, factor, around.size)
    # Only now, after the judgement: a dense flow makes even unrelated tissue correlate.
    if good and restained:
        warp = _flowed(he_rgb, stained_rgb, warp)
    warp = warp[inner.slices]
    return Match(
        _resampled(stained_rgb, warp),
        _border(warp) + _corner(source),
        float(warped.tissue[judged].mean()),
        agreement,
        good,
    )


def beats_chance(good: int, matched: int) -> bool:
    """The best few of many poor matches are luck, and a wrong pair is worse than none."""
    return good > matched * (1 - CHANCE_QUANTILE)


def _judge(
    he: Section, warped: Section, part: tuple[slice, slice], mpp: float, chance: float
) -> tuple[float, bool]:
    """The agreement in `part`, and whether that makes a pair."""
    one, other = he.texture(_SCALE_PX)[part], warped.texture(_SCALE_PX)[part]
    either, both = (combine(he.tissue, warped.tissue)[part] for combine in (np.maximum, np.minimum))
    area_px = float(either.sum()) + 1
    dice = 2 * float(both.sum()) / (area_px + float(both.sum()))
    needed = max(LEAST_AGREEMENT, chance) * math.sqrt(max(1, _SURE_MM2 / (area_px * (mpp / 1000) ** 2)))
    agreement = correlation(one, other)
    throughout = dice >= _LEAST_OVERLAP and _agreeing_share(one, other, either) >= _LEAST_AGREEING
    return agreement, agreement >= min(needed, _CERTAIN_AGREEMENT) and throughout


def _agreeing_share(one: Floats, other: Floats, tissue: Floats) -> float:
    """The share of the tissue where the textures agree locally: one good corner doesn't make a pair."""
    both, first, second = (
        blur((a * b).sum(2), 6 * _SCALE_PX) for a, b in ((one, other), (one, one), (other, other))
    )
    agrees = both > 0.05 * (first + second)
    return float((agrees * tissue).sum() / (tissue.sum() + 1e-6))


def _section(rgb: NDArray[np.uint8], scan: Scan, factor: int) -> Section:
    small = np.rint(shrink(rgb.astype(np.float32), factor)).astype(np.uint8)
    return Section.of(small, tissue_pixels(small, scan.glass_rgb, _SCALE_PX, scan.haze))


def _enlarged(warp: Floats, factor: float, size: Size) -> Floats:
    return sample(rescaled(warp, factor), rescaled(grid(size.region), 1 / factor))


def _flowed(he_rgb: NDArray[np.uint8], stained_rgb: NDArray[np.uint8], warp: Floats) -> Floats:
    """With a dense optical flow added, for two stains of the very same section."""
    equaliser = cv2.createCLAHE(4.0)
    before = _resampled(stained_rgb, warp)
    greys = [equaliser.apply(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)) for rgb in (he_rgb, before)]
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*greys, None)  # type: ignore[call-overload]
    # Smoothed, so that it moves nuclei and cannot reshape them.
    flowed = sample(warp, grid(Region(0, 0, *warp.shape[1::-1])) + blur(flow, 8))
    # The flow takes dark for dark. Edges show whether it was misled by a stain that darkens what H&E leaves pale.
    wanted, old, new = (
        Section.of(rgb, np.ones(rgb.shape[:2])).texture(1)[..., 1:]
        for rgb in (he_rgb, before, _resampled(stained_rgb, flowed))
    )
    return flowed if correlation(wanted, new) > correlation(wanted, old) else warp


def _resampled(rgb: NDArray[np.uint8], warp: Floats) -> NDArray[np.uint8]:
    x, y = cv2.split(warp)
    return np.asarray(cv2.remap(rgb, x, y, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT), np.uint8)


def _border(warp: Floats) -> Floats:
    step = max(1, len(warp) // _EDGE_POINTS)
    return np.concatenate([warp[0, ::step], warp[::step, -1], warp[-1, ::-step], warp[::-step, 0]])


def _corner(region: Region) -> Floats:
    return np.array([region.x, region.y], np.float32)
