"""What the two ways through a part, shared blocks and blended windows, have in common."""

import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polystain.device import to_bytes
from polystain.geometry import Region
from polystain.inference.lanes import lanes_for
from polystain.inference.networks import Networks, Outputs, to_cell_map
from polystain.slides.view import View
from polystain.tiling import Tiling
from polystain.trust.signals import CellMaps

CONTEXT_PX = 48
"""Of H&E around a piece: what the tissue mask needs, and one more cell by which it is widened."""


@dataclass(frozen=True)
class Piece:
    """The networks' finished result for a rectangle of whole cells."""

    region: Region
    images: dict[str, NDArray[np.uint8]]
    maps: CellMaps

    @classmethod
    def of(cls, region: Region, outputs: Outputs) -> Piece:
        """Each output is (channels, h, w) and covers `region`."""
        return cls(
            region,
            {s.stain: to_bytes(v).cpu().numpy() for s, v in outputs.items() if s.stain and s.name == "image"},
            {signal: to_cell_map(values) for signal, values in outputs.items() if signal.name != "image"},
        )


Sink = Callable[[Piece], None]
"""Takes pieces that never overlap, from several threads."""
Near = Callable[[Region], NDArray[np.uint8]]
"""The H&E of a part and its margin, which is in memory already."""


class Route:
    def __init__(self, networks: Networks, view: View, tiling: Tiling) -> None:
        self.networks, self.view, self.tiling = networks, view, tiling
        self.margin_px = max(tiling.halo_px, CONTEXT_PX)
        self.lanes = lanes_for(networks.device)
        # Two passes keep a GPU busy; more would only hold its memory.
        self._turns = threading.Semaphore(2 if networks.device.type == "cuda" else self.lanes.count)

    def infer(self, rgb: NDArray[np.uint8], margin_px: int = 0) -> Outputs:
        with self._turns:
            return self.networks(rgb, margin_px)

    def run(self, part: Region, squares: NDArray[np.bool_], near: Near, sink: Sink) -> Generator[float]:
        """Give `sink` pieces that cover the part's true squares, yielding the share done. The part is a
        rectangle of whole cells."""
        raise NotImplementedError
