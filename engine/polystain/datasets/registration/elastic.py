"""The smooth local correction, and the judgement of a match."""

import itertools

import cv2
import numpy as np

from polystain.datasets.registration.section import Floats, Section, blur, grid, rescaled, sample, shrink
from polystain.geometry import Region

_CELL_PX = 4
_WINDOW_CELLS = 2.0
_STIFFNESS_CELLS = 3.0
_PULLS = (0.003, 0.01, 0.03, 0.1, 0.3)
"""How hard each round draws a cell towards its neighbours, per squared feature scale of disagreement."""


def bend(
    he: Section, stained: Section, warp: Floats, *, factor: int, scale_px: int, outline_weight: float
) -> Floats:
    """Improve `warp` on pictures shrunk by `factor`, using detail of `scale_px` in those.

    Every cell scores every small shift, and then settles on one that its neighbours can share. This is too
    stiff to make unrelated structures meet, which a free optical flow would do.
    """
    fixed, moving = (
        np.dstack([section.texture(scale_px), outline_weight * section.outline(scale_px)])
        for section in (he.shrunk(factor), stained.warped(warp).shrunk(factor))
    )
    cell_px = _CELL_PX * scale_px
    shifts = _settle(_shift_scores(fixed, moving, 4 * scale_px, cell_px), scale_px) * factor
    points = grid(Region(0, 0, warp.shape[1], warp.shape[0]))
    shifts = sample(shifts, rescaled(points, 1 / (cell_px * factor)))
    # A first-order step, which unlike a look-up also holds where a shift leads out of the picture.
    along_y, along_x = np.gradient(blur(warp, 2), axis=(0, 1))
    return np.asarray(warp + along_x * shifts[..., :1] + along_y * shifts[..., 1:], np.float32)


def correlation(one: Floats, other: Floats) -> float:
    """Of two textures: their *agreement*. Tissue that only one side has lowers it; a shared outline adds nothing."""
    return float((one * other).sum() / (np.sqrt((one**2).sum() * (other**2).sum()) + 1e-6))


def _shift_scores(fixed: Floats, moving: Floats, reach_px: int, cell_px: int) -> Floats:
    """By cell row, cell column, shift in y and shift in x."""
    height, width = fixed.shape[:2]
    padded = np.pad(moving, ((reach_px,) * 2, (reach_px,) * 2, (0, 0)))
    side = 2 * reach_px + 1
    sums = [
        shrink(np.asarray(cv2.multiply(fixed, padded[y : y + height, x : x + width])), cell_px).sum(2)
        for y, x in itertools.product(range(side), repeat=2)
    ]
    scores = np.dstack([blur(products, _WINDOW_CELLS) for products in sums])
    return scores.reshape(*scores.shape[:2], side, side)


def _settle(scores: Floats, scale_px: int) -> Floats:
    """Each cell's shift in x and y."""
    rows, columns, side, _ = scores.shape
    offsets = np.arange(side, dtype=np.float32) - side // 2
    weight = np.ptp(scores, axis=(2, 3))[..., None] ** 2 + 1e-6
    shifts = np.zeros((rows, columns, 2), np.float32)
    for pull in _PULLS:
        dx, dy = ((offsets - shifts[..., axis, None]) ** 2 for axis in (0, 1))
        drawn = scores - pull / scale_px**2 * (dx[..., None, :] + dy[..., :, None])
        odds = np.exp((drawn - drawn.max((2, 3), keepdims=True)) / 0.03)
        best = np.dstack([odds.sum(2) @ offsets, odds.sum(3) @ offsets]) / odds.sum((2, 3))[..., None]
        shifts = blur(best * weight, _STIFFNESS_CELLS) / blur(weight, _STIFFNESS_CELLS)[..., None]
    return shifts
