"""The shared route: one pass over each block of tissue, with a halo.

Networks without per-window statistics give the same pixel in every window that holds it, so the Hamming blend
of those windows is that pixel, and it need be computed only once instead of 6.25 times.
"""

from collections.abc import Generator
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray

from polystain.geometry import Region
from polystain.inference.route import Near, Piece, Route, Sink
from polystain.tissue import SQUARE_PX
from polystain_models.manifest import CELL_PX

BLOCK_SQUARES = 8
PASS_COST_SQUARES = 2
"""What starting a pass costs, in squares' worth of time."""


class SharedRoute(Route):
    def run(self, part: Region, squares: NDArray[np.bool_], near: Near, sink: Sink) -> Generator[float]:
        def work(block: Region) -> int:
            self._pass(block, near, sink)
            return block.width * block.height

        blocks = blocks_of(part, squares, self.margin_px)
        total = sum(block.width * block.height for block in blocks)
        for done in accumulate(self.lanes.map(work, blocks)):
            yield done / total

    def _pass(self, block: Region, near: Near, sink: Sink) -> None:
        try:
            outputs = self.infer(
                np.ascontiguousarray(near(block.grown(self.margin_px))[None]), self.margin_px
            )
        except torch.OutOfMemoryError:
            side = max(block.width, block.height) // 2 // CELL_PX * CELL_PX
            if side < SQUARE_PX:
                raise
            outputs = None  # leave the handler first: the exception holds the failed pass's memory
        if outputs is None:
            for smaller in block.split(side):
                self._pass(smaller, near, sink)
            return
        sink(Piece.of(block, {signal: values[0] for signal, values in outputs.items()}))


def blocks_of(part: Region, squares: NDArray[np.bool_], margin_px: int) -> list[Region]:
    """`cover`, in the model plane."""
    found = (block.scaled(SQUARE_PX) for block in cover(squares, 2 * margin_px / SQUARE_PX))
    return [Region(part.x + each.x, part.y + each.y, each.width, each.height).clipped(part) for each in found]


def cover(squares: NDArray[np.bool_], margin: float) -> list[Region]:
    """Rectangles that hold every true square, largest first. One is cut in two when it is too large, or when
    the glass that this leaves out is worth more than a second halo (`margin` squares on each axis)."""

    def cost(block: Region) -> float:
        return 0 if block.empty else (block.width + margin) * (block.height + margin) + PASS_COST_SQUARES

    def tight(block: Region) -> Region:
        rows, columns = np.nonzero(squares[block.slices])
        if not len(rows):
            return Region(0, 0, 0, 0)
        left, top = int(columns.min()), int(rows[0])
        return Region(block.x + left, block.y + top, int(columns.max()) - left + 1, int(rows[-1]) - top + 1)

    def divide(block: Region) -> list[Region]:
        if block.empty:
            return []
        x, y, width, height = block.x, block.y, block.width, block.height
        across = [(Region(x, y, i, height), Region(x + i, y, width - i, height)) for i in range(1, width)]
        down = [(Region(x, y, width, i), Region(x, y + i, width, height - i)) for i in range(1, height)]
        too_large = max(width, height) > BLOCK_SQUARES
        cuts = across + down
        if too_large:  # only cuts that leave no more blocks along this side than it needs
            length, cuts = (width, across) if width >= height else (height, down)
            needed = -(-length // BLOCK_SQUARES)
            cuts = [
                c
                for i, c in enumerate(cuts, 1)
                if -(-i // BLOCK_SQUARES) - (i - length) // BLOCK_SQUARES == needed
            ]
        elif squares[block.slices].all():
            return [block]
        halves = min(((tight(a), tight(b)) for a, b in cuts), key=lambda pair: cost(pair[0]) + cost(pair[1]))
        divided = divide(halves[0]) + divide(halves[1])
        return divided if too_large or sum(map(cost, divided)) < cost(block) else [block]

    blocks = divide(tight(Region(0, 0, squares.shape[1], squares.shape[0])))
    return sorted(blocks, key=cost, reverse=True)
