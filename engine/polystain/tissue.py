"""Where the tissue is. Both masks judge the mean colour of 16 px cells against the slide's own glass.

`survey` looks once at the whole slide, coarsely and generously, to decide where to work. `tissue_cells` is
the fine mask, made from the pixels that are being stained.
"""

import base64
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region, Size
from polystain.slides.glass import USUAL_GLASS_RGB, Colour, find_glass, flat
from polystain.slides.readers.base import corrupt
from polystain.slides.view import View
from polystain_models.errors import PolystainError
from polystain_models.manifest import CELL_PX
from polystain_models.schema import Record

__all__ = ["SQUARE_PX", "USUAL_GLASS_RGB", "Survey", "any_in_square", "survey", "tissue_cells"]

SQUARE_PX = 128
SQUARE_CELLS = SQUARE_PX // CELL_PX
BLOCK_CELLS = 512

BLACK = 6
"""Up to here a cell is the filling of an unscanned area."""
MIN_GRAIN = 5.0
"""The deviation of green within a cell. Glass stays near 2, and the palest tissue is near 10."""
MEMBRANE_DEPTH = 0.035
MIN_PIECE_CELLS = 6
FAT_CELLS = 11
"""Gaps in tissue up to this wide belong to it: fat cells and small lumina."""
FADE_CELLS = 16
"""How far from stained tissue the survey follows tissue that has lost its colour."""
CONTEXT_CELLS = 32


class Survey(Record):
    size: Size
    """Of the view that was surveyed."""
    glass_rgb: Colour
    tissue_mm2: float
    packed: str
    """A bit for each square, row by row; deflated, in base 64."""

    def squares(self, region: Region) -> NDArray[np.bool_]:
        """For each square that `region` touches, whether it may hold tissue. None outside the view does."""
        grid = _unpacked(self.packed, self.size.reduced(SQUARE_PX))
        wanted = region.reduced(SQUARE_PX)
        inside = wanted.clipped(Region(0, 0, grid.shape[1], grid.shape[0]))
        found = np.zeros((wanted.height, wanted.width), np.bool_)
        if not inside.empty:
            found[inside.within(wanted).slices] = grid[inside.slices]
        return found


@lru_cache(maxsize=4)
def _unpacked(packed: str, grid: Size) -> NDArray[np.bool_]:
    bits = np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(packed)), np.uint8))
    return bits[: grid.width * grid.height].reshape(grid.height, grid.width).view(np.bool_)


@dataclass(frozen=True)
class _Shades:
    """What cells absorb, in optical density (natural logarithm) against the glass."""

    stained: NDArray[np.bool_]
    """Clearly coloured. Shadows, dust and bubbles are grey."""
    faint: NDArray[np.bool_]
    """A trace of pink or purple, as in pale tissue and fat, but also in the glow beside dark tissue."""
    dim: NDArray[np.bool_]
    opaque: NDArray[np.bool_]


def _shades(cells: NDArray[np.uint8], glass_rgb: Colour) -> _Shades:
    density_of = np.log(np.array(glass_rgb) / np.maximum(np.arange(256), 1)[:, None]).astype(np.float32)
    # Nothing is clearer than glass, so white filling beside tinted glass has no tint.
    red, green, blue = cv2.split(cv2.LUT(cells, np.maximum(density_of, 0)[None]))
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    pink = green - least  # both haematoxylin and eosin absorb green most
    scanned = cv2.inRange(cells, (0, 0, 0), (BLACK,) * 3) == 0
    dim = scanned & (most > 0.03)
    return _Shades(
        stained=dim & ((pink > 0.035) | (most - least > 0.06)),
        faint=scanned & (pink > 0.007) & (green == most),
        dim=dim,
        opaque=dim & (least > 0.35),
    )


def tissue_cells(rgb: NDArray[np.uint8], glass_rgb: Colour) -> NDArray[np.bool_]:
    """For each cell of an image whose sides are whole cells. A cell depends on two cells around it."""
    green = cv2.extractChannel(rgb, 1).astype(np.float32)
    mean = _cell_means(green)
    grainy = _cell_means(green * green) - mean**2 > MIN_GRAIN**2
    shades = _shades(_cell_means(rgb), glass_rgb)
    coloured = shades.stained | (shades.faint & grainy)
    found = coloured | shades.opaque | (shades.dim & grainy)
    # Dust lies alone and a bubble's rim is a line, so what is grey counts only in company.
    company = _company(found)
    kept = (shades.stained & (company >= 2)) | (coloured & (company >= 4)) | (found & (company >= 7))
    # The cells around tissue hold its thin edge.
    return _grown(kept, 3) | (_company(_crossed(green, mean), 5) >= 10)


def _crossed(green: NDArray[np.float32], mean: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Cells that a dark line crosses. Fat is glass with a net of them, too thin to tint a cell."""
    halved = cv2.resize(green, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    side = CELL_PX // 2
    darkest, brightest = (
        extreme(halved, np.ones((side, side), np.uint8), anchor=(0, 0))[::side, ::side]
        for extreme in (cv2.erode, cv2.dilate)
    )
    # Noise reaches as far above the mean as below it.
    return np.asarray(mean - darkest > np.maximum(MEMBRANE_DEPTH * mean, 1.7 * (brightest - mean)))


def survey(view: View, tick: Callable[[float], None] = lambda share: None) -> Survey:
    """Raises `no_tissue`, `not_brightfield` or `slide_corrupt`."""
    coarse = View(view.slide, view.mpp * CELL_PX, view.region)
    cells = view.size.reduced(CELL_PX).region
    blocks = list(cells.split(BLOCK_CELLS))

    def walk(start: float) -> Iterator[Region]:
        for done, block in enumerate(blocks):
            tick(start + done / len(blocks) / 2)
            yield block

    glass_rgb = find_glass(coarse, walk(0.0))
    grid = view.size.reduced(SQUARE_PX)
    squares = np.zeros((grid.height, grid.width), np.bool_)
    tissue_count = damaged_count = 0
    for block in walk(0.5):
        around = block.grown(CONTEXT_CELLS).clipped(cells)
        pixels = coarse.read(around)
        tissue, likely = _pieces(pixels.rgb, glass_rgb)
        inner = block.within(around).slices
        tissue_count += int(tissue[inner].sum())
        if pixels.damaged is not None:
            # What could not be seen here may be tissue, and finer levels may be whole.
            damaged_count += int(pixels.damaged[inner].sum())
            likely = likely | pixels.damaged
        squares[block.reduced(SQUARE_CELLS).slices] = any_in_square(_grown(likely, 5)[inner])

    if damaged_count and not tissue_count:
        raise corrupt("the slide's tiles cannot be decoded")
    if not tissue_count:
        raise PolystainError(
            "no_tissue", "only glass was found; check the scan, and the region if you gave one"
        )
    tissue_px = min(tissue_count * CELL_PX**2, view.size.width * view.size.height)
    return Survey(
        size=view.size,
        glass_rgb=glass_rgb,
        tissue_mm2=tissue_px * view.mpp**2 / 1e6,
        packed=base64.b64encode(zlib.compress(np.packbits(squares).tobytes())).decode(),
    )


def _pieces(cells: NDArray[np.uint8], glass_rgb: Colour) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Tissue with its small gaps and without specks; and that with whatever may be faded tissue or fat."""
    shades = _shades(cells, glass_rgb)
    if not (shades.dim | shades.faint).any():
        return shades.dim, shades.dim
    uneven = ~flat(cells)
    coloured = shades.stained | (shades.faint & shades.dim & uneven & (_company(shades.faint) >= 7))
    found = coloured | shades.opaque
    count, pieces = cv2.connectedComponents(_grown(found, 3).view(np.uint8))
    labels = np.asarray(pieces, np.int32)
    enough = min(MIN_PIECE_CELLS, found.size / 4)
    kept = found & (np.bincount(labels[coloured], minlength=count) >= enough)[labels]
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (FAT_CELLS, FAT_CELLS))
    # Padded, or the gap between tissue and the image's edge would close too.
    closed = cv2.morphologyEx(np.pad(kept, FAT_CELLS).view(np.uint8), cv2.MORPH_CLOSE, disc)
    tissue = closed[FAT_CELLS:-FAT_CELLS, FAT_CELLS:-FAT_CELLS] > 0
    faded = _grown(kept, 2 * FADE_CELLS + 1) & shades.dim & uneven
    fat = shades.faint & uneven
    return tissue, tissue | faded | (fat & (_company(fat) >= 4))


def _cell_means(pixels: NDArray[Any]) -> NDArray[Any]:
    for _ in range(CELL_PX.bit_length() - 1):  # OpenCV halves much faster than it divides by 16
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return pixels


def _company(mask: NDArray[np.bool_], side: int = 3) -> NDArray[np.uint8]:
    """How many cells of the square around each are set."""
    counts = cv2.boxFilter(
        mask.view(np.uint8), -1, (side, side), normalize=False, borderType=cv2.BORDER_REPLICATE
    )
    return np.asarray(counts, np.uint8)


def _grown(mask: NDArray[np.bool_], side: int) -> NDArray[np.bool_]:
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)) > 0


def any_in_square(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    for axis in (0, 1):
        cells = np.logical_or.reduceat(cells, np.arange(0, cells.shape[axis], SQUARE_CELLS), axis)
    return cells
