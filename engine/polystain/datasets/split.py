"""Holding out a fifth: whole cases, or a stripe of each case where a stain has too few."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.registration.section import Floats
from polystain.geometry import Region

HELD_OUT = 0.2
Side = Literal["train", "val"]

_CELLS_PER_PATCH = 32
_TOUCHING_CELLS = 2
"""Neighbouring patches share a border, and bending moves it a little; that is no overlap."""


@dataclass(frozen=True)
class Cut:
    """A patch, or a pair of them, and the tissue that it stands for."""

    stain: str
    name: str
    sides: str
    """A, B or AB."""
    slide: int
    tile: Region
    """On the grid of `slide`."""
    counterpart: tuple[int, Floats] | None = None
    """The stained slide and the outline on it of the same tissue, where that is known."""
    labelled: bool = False
    same_section: bool = False


class Coverage:
    """Marked areas of several slides."""

    def __init__(self, patch_px: int) -> None:
        self._cell_px = patch_px / _CELLS_PER_PATCH
        self._cells: dict[int, set[int]] = defaultdict(set)

    def mark(self, cut: Cut) -> None:
        for slide, outline in _areas(cut):
            self._cells[slide].update(self._inside(outline, 0).tolist())

    def share(self, cut: Cut) -> float:
        """The largest marked share of the areas of a cut."""
        return max(
            len(self._cells[slide].intersection(cells.tolist())) / max(1, len(cells))
            for slide, outline in _areas(cut)
            for cells in [self._inside(outline, _TOUCHING_CELLS)]
        )

    def _inside(self, outline: Floats, inset: int) -> NDArray[np.int64]:
        corners = np.floor(outline / self._cell_px).astype(np.int32)
        origin = corners.min(0) - 1
        mask = np.zeros((corners.max(0) - origin + 2)[::-1], np.uint8)
        cv2.fillPoly(mask, [corners - origin], (1,))
        rows, columns = np.nonzero(cv2.erode(mask, np.ones((2 * inset + 1,) * 2)))
        return np.asarray((rows + int(origin[1])) * 2**32 + columns + int(origin[0]), np.int64)


def split_cases(cases: dict[str, set[str]], by_region: bool) -> tuple[set[str], set[str]]:
    """From each stain's cases: the stains that are split by region, and the cases that are held out whole.

    The stains share an encoder, so a case that one holds out is held out for all.
    """
    striped = set(cases) if by_region else set()
    while True:
        taken = set().union(*(cases[stain] for stain in striped))
        free = {stain: cases[stain] - taken for stain in sorted(cases.keys() - striped)}
        too_few = {stain for stain in free if len(free[stain]) < 2}
        held = set() if too_few else _held_out_cases(free)
        too_few = too_few or {stain for stain in free if not free[stain] & held}
        if not too_few:
            return striped, held
        striped |= too_few


def split_regions(cuts: list[Cut], patch_px: int) -> dict[tuple[str, str], Side]:
    """The side of each cut of one case, by stain and name. One that overlaps held-out tissue is on neither."""
    followers = {cut.counterpart[0] for cut in cuts if cut.counterpart}
    held = Coverage(patch_px)
    sides: dict[tuple[str, str], Side] = {}
    for slide in sorted({cut.slide for cut in cuts} - followers):
        for cut in _stripe([cut for cut in cuts if cut.slide == slide]):
            held.mark(cut)
            sides[cut.stain, cut.name] = "val"
    # An H&E may show the same tissue twice, in a ribbon of sections. The stained slide gives that away.
    twins = [cut for cut in cuts if (cut.stain, cut.name) not in sides and held.share(cut)]
    barred = {(cut.slide, cut.tile) for cut in twins}
    for cut in cuts:
        if (cut.slide, cut.tile) not in barred:
            sides.setdefault((cut.stain, cut.name), "train")
    return sides


def _held_out_cases(cases: dict[str, set[str]]) -> set[str]:
    held: set[str] = set()
    for own in sorted(cases.values(), key=len):
        # By hash: the table's order often follows the diagnosis, and must not decide.
        for case in sorted(own, key=lambda case: (zlib.crc32(case.encode()), case)):
            wanted = len(own & held) < max(1, round(HELD_OUT * len(own)))
            if wanted and all(others - held - {case} for others in cases.values()):
                held.add(case)
    return held


def _stripe(cuts: list[Cut]) -> list[Cut]:
    """The run of columns or rows that comes closest to a fifth of the tissue and of each stain's pairs."""
    groups = [{cut.tile for cut in cuts}]
    scored = [cut for cut in cuts if cut.sides == "AB" or cut.labelled]
    for stain in sorted({cut.stain for cut in scored}):
        groups.append({cut.tile for cut in scored if cut.stain == stain})

    choices = []
    for axis in ("x", "y"):
        places = sorted({getattr(tile, axis) for tile in groups[0]})
        counts = [Counter(getattr(tile, axis) for tile in group) for group in groups]
        shares = np.array([[count[place] / count.total() for count in counts] for place in places])
        totals = np.concatenate([np.zeros((1, len(groups))), shares.cumsum(0)])
        for first in range(len(places)):
            for last in range(first, len(places) - (first == 0)):
                miss = np.abs(totals[last + 1] - totals[first] - HELD_OUT).sum()
                choices.append((round(float(miss), 2), axis, places[first], places[last]))
    if not choices:
        return []
    _, axis, low, high = min(choices)
    return [cut for cut in cuts if low <= getattr(cut.tile, axis) <= high]


def _areas(cut: Cut) -> Iterable[tuple[int, Floats]]:
    tile = cut.tile
    x, y, right, bottom = tile.x, tile.y, tile.right - 1, tile.bottom - 1
    yield cut.slide, np.array([(x, y), (right, y), (right, bottom), (x, bottom)], np.float32)
    if cut.counterpart:
        yield cut.counterpart
