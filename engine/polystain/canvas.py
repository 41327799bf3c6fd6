"""One part's pictures and maps, filled in piece by piece."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region
from polystain.inference.route import CONTEXT_PX, Piece
from polystain.maps import NOT_STAINED_RGB
from polystain.positive import MASK_PX, positive_mask
from polystain.tissue import tissue_cells
from polystain.trust.signals import CellMaps
from polystain_models.calibration import FAULTS
from polystain_models.manifest import CELL_PX, Stain

RIM = 0.5
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Cells:
    tissue: NDArray[np.bool_]
    unreadable: NDArray[np.bool_]
    depth: NDArray[np.float32]
    """1.5 in tissue, RIM in the cells that touch it and -0.5 on glass, with one cell of context around.
    Interpolated, it falls from 1 to 0 across the rim."""


def classify_cells(piece: Piece, glass_rgb: tuple[int, int, int]) -> Cells:
    margin = CONTEXT_PX // CELL_PX
    inside = slice(margin, -margin), slice(margin, -margin)
    tissue = tissue_cells(np.ascontiguousarray(piece.he), glass_rgb)
    unreadable = np.zeros_like(tissue)
    if piece.damaged is not None:
        unreadable = np.asarray(piece.damaged.reshape(len(tissue), CELL_PX, -1, CELL_PX).any((1, 3)))
    depth = cv2.dilate(tissue.view(np.uint8), _NEIGHBOURS).astype(np.float32) + tissue - np.float32(RIM)
    around = slice(margin - 1, 1 - margin), slice(margin - 1, 1 - margin)
    return Cells((tissue & ~unreadable)[inside], unreadable[inside], depth[around])


class Canvas:
    """Starts as glass. Its region is the part, widened to whole cells."""

    def __init__(self, part: Region, stains: Sequence[Stain], glass_rgb: tuple[int, int, int]) -> None:
        self.part = part
        self.region = part.reduced(CELL_PX).scaled(CELL_PX)
        self._glass_rgb = glass_rgb
        self._he = plain(self.region, glass_rgb)
        self._images = {stain.name: plain(self.region, stain.glass_rgb) for stain in stains}
        shape = self.region.height // CELL_PX, self.region.width // CELL_PX
        self.tissue, self.unreadable = np.zeros(shape, bool), np.zeros(shape, bool)
        self.maps: CellMaps = {}

    def paint(self, piece: Piece) -> None:
        place = piece.region.within(self.region)
        grid = place.reduced(CELL_PX).slices
        cells = classify_cells(piece, self._glass_rgb)
        self.tissue[grid], self.unreadable[grid] = cells.tissue, cells.unreadable
        self._he[place.slices] = piece.he[CONTEXT_PX:-CONTEXT_PX, CONTEXT_PX:-CONTEXT_PX]
        for signal, values in piece.maps.items():
            bands = (1 + len(FAULTS),) if signal.name == "faults" else ()
            self.maps.setdefault(signal, np.zeros(self.tissue.shape + bands, np.float32))[grid] = values
        # Nothing is drawn on glass, whatever the network makes of it. The network's glass is never quite the
        # plain colour, so the picture fades into that across the rim, or the cells' steps would show.
        depth = cells.depth[1:-1, 1:-1]
        drawn, (rows, columns) = _per_pixel(depth > RIM), np.nonzero(depth == RIM)
        ramp = cv2.resize(cells.depth, None, fx=CELL_PX, fy=CELL_PX)[..., None]
        opacity = _by_cell(ramp)[rows + 1, :, columns + 1].clip(0, 1)
        for name, image in piece.images.items():
            target = self._images[name][place.slices]
            cv2.copyTo(image, drawn, target)
            glass, made = (_by_cell(each)[rows, :, columns] for each in (target, image))
            _by_cell(target)[rows, :, columns] = np.rint(glass * (1 - opacity) + made * opacity)
            if cells.unreadable.any():
                target[_per_pixel(cells.unreadable).view(bool)] = NOT_STAINED_RGB

    def positive(self, stain: str) -> NDArray[np.bool_]:
        """For each square of MASK_PX, of the tissue alone."""
        tissue = self.tissue.repeat(CELL_PX // MASK_PX, 0).repeat(CELL_PX // MASK_PX, 1)
        if tissue.any():
            box = Region(*cv2.boundingRect(self.tissue.view(np.uint8))).grown(1).scaled(CELL_PX)
            box = box.clipped(self.region.size.region)
            tissue[box.reduced(MASK_PX).slices] &= positive_mask(self._images[stain][box.slices])
        return tissue

    def picture(self, stain: str | None) -> NDArray[np.uint8]:
        """A stain, or without one the H&E."""
        return (self._images[stain] if stain else self._he)[: self.part.height, : self.part.width]


def plain(region: Region, rgb: tuple[int, int, int]) -> NDArray[np.uint8]:
    picture = np.empty((region.height, region.width, 3), np.uint8)
    picture[:] = np.tile(np.array(rgb, np.uint8), (region.width, 1))  # whole rows copy far faster than pixels
    return picture


def _per_pixel(cells: NDArray[np.bool_]) -> NDArray[np.uint8]:
    return cells.view(np.uint8).repeat(CELL_PX, axis=1).repeat(CELL_PX, axis=0)


def _by_cell(pixels: NDArray[Any]) -> NDArray[Any]:
    """A view as (cell row, y, cell column, x, band)."""
    return pixels.reshape(len(pixels) // CELL_PX, CELL_PX, -1, CELL_PX, pixels.shape[2])
