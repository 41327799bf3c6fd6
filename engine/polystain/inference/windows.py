"""The paper's route: every window on its own, blended with Hamming weights.

Windows lie on one grid over the whole picture, so a part's pixels don't depend on how the picture was cut into
parts. They are added up row by row in a band one window high.
"""

import math
from collections.abc import Generator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from polystain.geometry import Region
from polystain.inference.networks import Outputs
from polystain.inference.route import Near, Piece, Route, Sink
from polystain.tissue import SQUARE_PX
from polystain_models.manifest import CELL_PX
from polystain_models.networks.marker import MarkerDecoder

BATCH = {"cpu": 1, "cuda": 16}
"""On a CPU the lanes already run windows side by side, and a batch would only overflow the cache."""


class WindowRoute(Route):
    _batch_limit = max(BATCH.values())

    def run(self, part: Region, squares: NDArray[np.bool_], near: Near, sink: Sink) -> Generator[float]:
        rows = self._rows(part, squares)
        size = BATCH[self.networks.device.type]
        batches = [row[i : i + size] for row in rows for i in range(0, len(row), size)]
        band = _Band(part, self.tiling.window_px, math.gcd(self.tiling.stride_px, CELL_PX))
        for done, weighted in enumerate(self.lanes.map(self._weighted, batches), 1):
            windows = batches[done - 1]
            self._deliver(band.advance(windows[0].y), part, squares, sink)
            band.add(windows, weighted)
            yield done / len(batches)
        self._deliver(band.advance(part.bottom), part, squares, sink)

    def _rows(self, part: Region, squares: NDArray[np.bool_]) -> list[list[Region]]:
        """Every window that touches a square of tissue in this part."""
        side, size = self.tiling.window_px, self.view.size
        lefts = [x for x in self.tiling.origins(size.width) if part.x - side < x < part.right]
        tops = [y for y in self.tiling.origins(size.height) if part.y - side < y < part.bottom]
        grid = [[Region(x, y, side, side) for x in lefts] for y in tops]
        return [
            [w for w in row if squares[w.clipped(part).within(part).reduced(SQUARE_PX).slices].any()]
            for row in grid
        ]

    @torch.inference_mode()
    def _weighted(self, windows: list[Region]) -> Outputs:
        """The windows' outputs, each times its share of the blend."""
        # A marker is all or nothing, so a guess at a window's edge would be blended in as a haze.
        composes = any(isinstance(stain.decoder, MarkerDecoder) for stain in self.networks.stains)
        margin_px = self.tiling.halo_px * composes
        rgb = np.stack([self.view.read(window.grown(margin_px)).rgb for window in windows])
        outputs = self._infer_in_batches(rgb, margin_px)
        size, weights = self.view.size, self.tiling.weights
        down = torch.from_numpy(weights(windows[0].y, size.height)).to(self.networks.device)
        across = torch.from_numpy(np.stack([weights(w.x, size.width) for w in windows])).to(down.device)
        share = down[None, None, :, None] * across[:, None, None, :]
        # A stride that is not a whole number of cells puts windows' cells on different grids, so maps are
        # blended on the finer grid that all have in common.
        grain_px = math.gcd(self.tiling.stride_px, CELL_PX)
        map_share = F.avg_pool2d(share, grain_px)
        return {
            signal: (values if values.is_floating_point() else values.to(share.device) / 127.5 - 1) * share
            if signal.name == "image"
            else F.interpolate(values, scale_factor=CELL_PX // grain_px) * map_share
            for signal, values in outputs.items()
        }

    def _infer_in_batches(self, rgb: NDArray[np.uint8], margin_px: int) -> Outputs:
        while True:
            limit = min(self._batch_limit, len(rgb))
            try:
                results = [self.infer(rgb[i : i + limit], margin_px) for i in range(0, len(rgb), limit)]
            except torch.OutOfMemoryError:
                if limit == 1:
                    raise
                self._batch_limit = limit // 2
            else:
                return {signal: torch.cat([each[signal] for each in results]) for signal in results[0]}

    def _deliver(
        self, finished: tuple[Region, Outputs] | None, part: Region, squares: NDArray[np.bool_], sink: Sink
    ) -> None:
        """Only squares of tissue had all their windows computed, so only those are handed on."""
        if finished is None:
            return
        strip, sums = finished
        grid = strip.within(part).reduced(SQUARE_PX)
        for row in range(grid.y, grid.bottom):
            edges = np.flatnonzero(np.diff(squares[row], prepend=False, append=False)).tolist()
            for start, stop in zip(edges[::2], edges[1::2], strict=True):
                run = Region(start, row, stop - start, 1).scaled(SQUARE_PX)
                region = Region(part.x + run.x, part.y + run.y, run.width, run.height).clipped(strip)
                inside = region.within(strip)
                cropped = {
                    signal: values[:, *(inside if signal.name == "image" else inside.reduced(CELL_PX)).slices]
                    for signal, values in sums.items()
                }
                sink(Piece.of(region, cropped))


class _Band:
    """The running sums of the part's rows that windows can still reach."""

    def __init__(self, part: Region, window_px: int, grain_px: int) -> None:
        self._part, self._grain_px = part, grain_px
        self._region = Region(part.x, part.y, part.width, window_px + CELL_PX)
        self._sums: Outputs = {}

    def _scale(self, name: str) -> int:
        return 1 if name == "image" else self._grain_px

    @torch.inference_mode()
    def add(self, windows: list[Region], weighted: Outputs) -> None:
        for signal, values in weighted.items():
            scale = self._scale(signal.name)
            if signal not in self._sums:
                shape = self._region.size.reduced(scale)
                self._sums[signal] = values.new_zeros(shape.height, shape.width, values.shape[1]).movedim(
                    -1, 0
                )
            for window, one in zip(windows, values, strict=True):
                common = window.clipped(self._region)
                target = self._sums[signal][:, *common.within(self._region).reduced(scale).slices]
                target += one[:, *common.within(window).reduced(scale).slices]

    @torch.inference_mode()
    def advance(self, top: int) -> tuple[Region, Outputs] | None:
        """No later window starts above `top`: hand over the whole cells above it, and move the band down."""
        old = self._region
        rows = top // CELL_PX * CELL_PX - old.y
        if rows <= 0:
            return None
        self._region = Region(old.x, old.y + rows, old.width, old.height)
        rows = min(rows, old.height)
        finished = {}
        for signal, sums in self._sums.items():
            count = rows // self._scale(signal.name)
            done: Tensor = sums[:, :count]
            finished[signal] = (
                done if signal.name == "image" else F.avg_pool2d(done, CELL_PX // self._grain_px)
            )
            self._sums[signal] = torch.zeros_like(sums)
            self._sums[signal][:, : sums.shape[1] - count] = sums[:, count:]
        return (Region(old.x, old.y, old.width, rows), finished) if finished else None
