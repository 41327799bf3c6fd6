"""One part's pictures and maps, filled in piece by piece."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from polystain.geometry import Region
from polystain.inference.route import Piece
from polystain.maps import NOT_STAINED_RGB
from polystain.positive import MASK_PX, brown_percent, positive_mask
from polystain.slides.pixels import Pixels
from polystain.slides.view import View
from polystain.tissue import any_in_square, tissue_cells
from polystain.trust.signals import CellMaps
from polystain_models.calibration import FAULTS
from polystain_models.manifest import CELL_PX, Stain

RIM = 0.5
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_RAMP = cv2.resize(np.eye(3, dtype=np.float32), None, fx=1, fy=CELL_PX)[CELL_PX:-CELL_PX]
"""How much each of three cells in a row counts, at each pixel of the middle one."""


@dataclass(frozen=True)
class Cells:
    tissue: NDArray[np.bool_]
    unreadable: NDArray[np.bool_]
    depth: NDArray[np.float32]
    """1.5 in tissue, RIM in the cells that touch it and -0.5 on glass, with one cell of context around.
    Interpolated, it falls from 1 to 0 across the rim."""


def classify_cells(pixels: Pixels, margin_px: int, glass_rgb: tuple[int, int, int]) -> Cells:
    """Of the pixels within their margin, which is at least CONTEXT_PX."""
    margin = margin_px // CELL_PX
    inside = slice(margin, -margin), slice(margin, -margin)
    tissue = tissue_cells(pixels.rgb, glass_rgb)
    unreadable = np.zeros_like(tissue)
    if pixels.damaged is not None:
        unreadable = np.asarray(pixels.damaged.reshape(len(tissue), CELL_PX, -1, CELL_PX).any((1, 3)))
    depth = cv2.dilate(tissue.view(np.uint8), _NEIGHBOURS).astype(np.float32) + tissue - np.float32(RIM)
    around = slice(margin - 1, 1 - margin), slice(margin - 1, 1 - margin)
    return Cells((tissue & ~unreadable)[inside], unreadable[inside], depth[around])


class Canvas:
    """Starts as glass, takes the H&E, and then the networks' pieces. Its region is the part, widened to whole cells."""

    def __init__(
        self, part: Region, stains: Sequence[Stain], glass_rgb: tuple[int, int, int], margin_px: int
    ) -> None:
        """It keeps this margin of H&E around the part, as context."""
        self.part = part
        self.region = part.reduced(CELL_PX).scaled(CELL_PX)
        self._glass_rgb, self._margin_px = glass_rgb, margin_px
        self._he = plain(self.region.grown(margin_px), glass_rgb)
        self._images = {stain.name: plain(self.region, stain.glass_rgb) for stain in stains}
        shape = self.region.height // CELL_PX, self.region.width // CELL_PX
        self.tissue, self.unreadable = np.zeros(shape, bool), np.zeros(shape, bool)
        self._depth = np.full(np.add(shape, 2), -RIM, np.float32)
        self._brown = {
            stain.name: np.zeros(np.multiply(shape, CELL_PX // MASK_PX), np.uint8)
            for stain in stains
            if stain.judged_by == "dab"
        }
        self.maps: CellMaps = {}

    def load(self, view: View, region: Region) -> None:
        """The H&E of whole cells, and which of them are tissue."""
        extent = region.grown(self._margin_px)
        pixels, grid = view.read(extent), region.within(self.region).reduced(CELL_PX)
        cells = classify_cells(pixels, self._margin_px, self._glass_rgb)
        self.he(extent)[:] = pixels.rgb
        self.tissue[grid.slices], self.unreadable[grid.slices] = cells.tissue, cells.unreadable
        self._depth_around(grid)[:] = cells.depth

    def he(self, region: Region) -> NDArray[np.uint8]:
        return self._he[region.within(self.region.grown(self._margin_px)).slices]

    def drawn_squares(self) -> NDArray[np.bool_]:
        """Those in which `paint` would change a pixel."""
        return any_in_square((self._depth[1:-1, 1:-1] >= RIM) | self.unreadable)

    def paint(self, piece: Piece) -> None:
        place = piece.region.within(self.region)
        grid = place.reduced(CELL_PX)
        for signal, values in piece.maps.items():
            bands = (1 + len(FAULTS),) if signal.name == "faults" else ()
            whole = self.maps.setdefault(signal, np.zeros(self.tissue.shape + bands, np.float32))
            whole[grid.slices] = values
        # Nothing is drawn on glass, whatever the network makes of it. The network's glass is never quite the
        # plain colour, so the picture fades into that across the rim, or the cells' steps would show.
        around, unreadable = self._depth_around(grid), self.unreadable[grid.slices]
        depth = around[1:-1, 1:-1]
        drawn, (rows, columns) = _per_pixel(depth > RIM), np.nonzero(depth == RIM)
        neighbours = sliding_window_view(around, (3, 3))[rows, columns]
        opacity = (_RAMP @ neighbours @ _RAMP.T).clip(0, 1)[..., None]
        for name, image in piece.images.items():
            target = self._images[name][place.slices]
            cv2.copyTo(image, drawn, target)
            glass, made = (_by_cell(each)[rows, :, columns] for each in (target, image))
            _by_cell(target)[rows, :, columns] = np.rint(glass * (1 - opacity) + made * opacity)
            if unreadable.any():
                target[_per_pixel(unreadable).view(bool)] = NOT_STAINED_RGB
            if name in self._brown:
                self._brown[name][place.reduced(MASK_PX).slices] = brown_percent(target)

    def _depth_around(self, grid: Region) -> NDArray[np.float32]:
        return self._depth[grid.y : grid.bottom + 2, grid.x : grid.right + 2]

    def positive(self) -> dict[str, NDArray[np.bool_]]:
        """Of each DAB stain: for each square of MASK_PX, of the tissue alone."""
        tissue = self.tissue.repeat(CELL_PX // MASK_PX, 0).repeat(CELL_PX // MASK_PX, 1)
        return {name: tissue & positive_mask(percent) for name, percent in self._brown.items()}

    def picture(self, stain: str | None) -> NDArray[np.uint8]:
        """A stain, or without one the H&E."""
        return (self._images[stain] if stain else self.he(self.region))[: self.part.height, : self.part.width]


def plain(region: Region, rgb: tuple[int, int, int]) -> NDArray[np.uint8]:
    picture = np.empty((region.height, region.width, 3), np.uint8)
    picture[:] = np.tile(np.array(rgb, np.uint8), (region.width, 1))  # whole rows copy far faster than pixels
    return picture


def _per_pixel(cells: NDArray[np.bool_]) -> NDArray[np.uint8]:
    return cells.view(np.uint8).repeat(CELL_PX, axis=1).repeat(CELL_PX, axis=0)


def _by_cell(pixels: NDArray[Any]) -> NDArray[Any]:
    """A view as (cell row, y, cell column, x, band)."""
    return pixels.reshape(len(pixels) // CELL_PX, CELL_PX, -1, CELL_PX, pixels.shape[2])
