"""The picture by which a person checks a registration."""

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.registration.fragments import Fragment
from polystain.datasets.registration.section import grid, sample
from polystain.datasets.scan import Scan
from polystain.geometry import Region

_PANEL_PX = 1000
_GREEN = (0, 150, 60)


def draw(he: Scan, stained: Scan, fragments: list[Fragment], pairs: list[Region]) -> NDArray[np.uint8]:
    """The H&E with its paired patches framed, the stained slide laid over it, and the two in opposite colours.

    Where no fragment was found, the stained slide is shown as it lies.
    """
    found = [fragment for fragment in fragments if fragment.found]
    framed = he.overview.copy()
    for tile in pairs:
        cell = tile.reduced(he.factor)
        cv2.rectangle(framed, (cell.x, cell.y), (cell.right - 1, cell.bottom - 1), _GREEN, 2)
    if not found:
        return side_by_side([framed, stained.overview])

    laid = np.full_like(he.overview, stained.glass_rgb)
    for fragment in found:
        near = cv2.dilate(fragment.tissue.view(np.uint8), np.ones((15, 15))) > 0
        warped = sample(stained.overview.astype(np.float32), fragment.locate(grid(fragment.region)))
        laid[fragment.region.slices][near] = warped[near]
    magenta, green = (_stretched(rgb, he.tissue) for rgb in (he.overview, laid))
    return side_by_side([framed, laid, np.dstack([green, magenta, green])])


def _stretched(rgb: NDArray[np.uint8], tissue: NDArray[np.bool_]) -> NDArray[np.uint8]:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    dark, light = np.percentile(grey[tissue], 2), np.percentile(grey, 90)
    return np.asarray(np.clip((grey - dark) / max(light - dark, 1) * 255, 0, 255), np.uint8)


def side_by_side(panels: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    scale = min(3, _PANEL_PX / max(max(panel.shape) for panel in panels))
    small = [cv2.resize(panel, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for panel in panels]
    height = max(len(panel) for panel in small)
    padded = [
        np.pad(panel, ((0, height - len(panel)), (0, 8), (0, 0)), constant_values=255) for panel in small
    ]
    return np.asarray(np.hstack(padded), np.uint8)
