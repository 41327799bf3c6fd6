"""Where the tissue is. Both masks judge the mean colour of 16 px cells against the slide's own glass.

`survey` looks once at the whole slide, coarsely and generously, to decide where to work. `tissue_cells` is
the fine mask, made from the pixels that are being stained.
"""

import base64
import math
import zlib
from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region, Size
from polystain.slides.readers.base import WHITE, corrupt
from polystain.slides.view import View
from polystain_models.errors import PolystainError
from polystain_models.schema import Record

CELL_PX = 16
SQUARE_PX = 128
SQUARE_CELLS = SQUARE_PX // CELL_PX
BLOCK_CELLS = 512
CONTEXT_CELLS = 16
MAX_SAMPLE_CELLS = 1 << 19

# In optical density (natural logarithm) against the glass.
MIN_TINT = 0.025
"""Between the most and the least absorbed band. Stains are coloured; shadows, dust and bubbles are grey."""
MIN_DENSITY = 0.03
OPAQUE_DENSITY = 0.35
"""So dark a cell counts without a tint, if it is no speck: pigment, a fold, black ink."""
BLACK = 6
"""Some converters paint unscanned areas black."""

MIN_GLASS = 150
MAX_GLASS_TINT = 0.1
USUAL_GLASS_RGB = (243, 243, 243)
MIN_PIECE_CELLS = 6
FAT_CELLS = 11
"""Gaps in tissue up to this wide belong to it: fat cells and small lumina."""

Colour = tuple[int, int, int]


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


def tissue_cells(rgb: NDArray[np.uint8], glass_rgb: Colour) -> NDArray[np.bool_]:
    """For each cell of an image whose sides are whole cells. A cell depends on two cells around it."""
    cells = rgb
    for _ in range(4):  # OpenCV halves much faster than it divides by 16
        cells = np.asarray(cv2.resize(cells, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8)
    tinted, opaque = _absorbing(cells, glass_rgb)
    found = (tinted | opaque).view(np.uint8)
    # A speck of dust lies alone. The cells around tissue hold its thin edge.
    company = cv2.boxFilter(found, -1, (3, 3), normalize=False, borderType=cv2.BORDER_REPLICATE)
    kept = (tinted & (company >= 2)) | (opaque & (company >= 5))
    return _grown(kept, 3)


def survey(view: View, tick: Callable[[float], None] = lambda share: None) -> Survey:
    coarse = View(view.slide, view.mpp * CELL_PX, view.region)
    cells = view.size.reduced(CELL_PX).region
    glass_rgb = _glass(_sample(coarse, cells, lambda share: tick(share / 2)))

    grid = view.size.reduced(SQUARE_PX)
    squares = np.zeros((grid.height, grid.width), np.bool_)
    tissue_count = damaged_count = 0
    blocks = list(cells.split(BLOCK_CELLS))
    for done, block in enumerate(blocks):
        tick(0.5 + done / len(blocks) / 2)
        around = block.grown(CONTEXT_CELLS).clipped(cells)
        pixels = coarse.read(around)
        tissue = _pieces(pixels.rgb, glass_rgb)
        inner = block.within(around).slices
        tissue_count += int(tissue[inner].sum())
        if pixels.damaged is not None:
            # What could not be seen here may be tissue, and finer levels may be whole.
            damaged_count += int(pixels.damaged[inner].sum())
            tissue |= pixels.damaged
        squares[block.reduced(SQUARE_CELLS).slices] = _any_in_square(_grown(tissue, 5)[inner])

    if damaged_count > tissue_count:
        raise corrupt("most of the slide cannot be decoded")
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


def _absorbing(cells: NDArray[np.uint8], glass_rgb: Colour) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which cells are tinted, and which are opaque."""
    density_of = np.log(np.array(glass_rgb) / np.maximum(np.arange(256), 1)[:, None]).astype(np.float32)
    # Nothing is clearer than glass: white filling beside tinted glass has no tint.
    red, green, blue = cv2.split(cv2.LUT(cells, np.maximum(density_of, 0)[None]))
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    scanned = cv2.inRange(cells, (0, 0, 0), (BLACK,) * 3) == 0
    return (most - least > MIN_TINT) & (most > MIN_DENSITY) & scanned, (least > OPAQUE_DENSITY) & scanned


def _pieces(cells: NDArray[np.uint8], glass_rgb: Colour) -> NDArray[np.bool_]:
    """Tissue with its small gaps, and without specks."""
    tinted, opaque = _absorbing(cells, glass_rgb)
    if not tinted.any():
        return tinted
    found = tinted | opaque
    count, labels = cv2.connectedComponents(_grown(found, 3).view(np.uint8))
    enough = min(MIN_PIECE_CELLS, math.ceil(found.size / 4))
    kept = (
        found
        & (np.bincount(np.asarray(labels, np.int32)[tinted], minlength=count) >= enough)[
            np.asarray(labels, np.int32)
        ]
    )
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (FAT_CELLS, FAT_CELLS))
    return cv2.morphologyEx(kept.view(np.uint8), cv2.MORPH_CLOSE, disc) > 0


def _grown(mask: NDArray[np.bool_], side: int) -> NDArray[np.bool_]:
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)) > 0


def _any_in_square(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    for axis in (0, 1):
        cells = np.logical_or.reduceat(cells, np.arange(0, cells.shape[axis], SQUARE_CELLS), axis)
    return cells


def _sample(coarse: View, cells: Region, tick: Callable[[float], None]) -> NDArray[np.uint8]:
    """The colours of an even spread of cells."""
    stride = math.ceil(math.sqrt(cells.width * cells.height / MAX_SAMPLE_CELLS))
    blocks = list(cells.split(BLOCK_CELLS))
    colours = []
    for done, block in enumerate(blocks):
        tick(done / len(blocks))
        colours.append(coarse.read(block).rgb[::stride, ::stride].reshape(-1, 3))
    return np.concatenate(colours)


def _glass(colours: NDArray[np.uint8]) -> Colour:
    """The commonest bright and nearly grey colour."""
    darkest, brightest = colours.min(1), colours.max(1)
    filled = darkest == WHITE
    lit = ~filled & (brightest > BLACK)
    if (
        (~filled).any()
        and (darkest[~filled] < 40).mean() > 0.5
        and (darkest[lit] > 100).sum() <= 0.1 * lit.sum()
        and lit.any()
    ):
        raise PolystainError(
            "not_brightfield", "the image is dark, like a fluorescence scan; send a brightfield scan of H&E"
        )
    clear = lit & (darkest >= MIN_GLASS) & (darkest >= brightest * (1 - MAX_GLASS_TINT))
    if clear.sum() < 0.02 * len(colours):
        return (WHITE, WHITE, WHITE) if filled.mean() > 0.02 else USUAL_GLASS_RGB
    levels = colours[clear, 1]
    peak = np.convolve(np.bincount(levels, minlength=256), np.ones(3), "same").argmax()
    red, green, blue = np.median(colours[clear][abs(levels.astype(int) - peak) <= 2], axis=0)
    return round(red), round(green), round(blue)
