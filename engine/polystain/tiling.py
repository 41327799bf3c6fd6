"""Where the windows lie, and how much each counts in the blend."""

import math

import numpy as np
from numpy.typing import NDArray

from polystain.options import StainOptions
from polystain_models.manifest import Manifest
from polystain_models.schema import Record


class Tiling(Record):
    window_px: int
    stride_px: int
    halo_px: int
    """Context around a shared block. The first window starts this far outside the picture too, so that both
    routes see the same mirrored surroundings at its edge."""
    shared: bool

    @classmethod
    def choose(cls, manifest: Manifest, options: StainOptions) -> Tiling:
        """The stride is rounded down to the network's lattice, so the overlap is never less than was asked."""
        steps = math.floor(manifest.window_px * (1 - options.overlap) / manifest.lattice_px + 1e-9)
        return cls(
            window_px=manifest.window_px,
            stride_px=max(steps, 1) * manifest.lattice_px,
            halo_px=manifest.halo_px or 0,
            shared=manifest.halo_px is not None and options.tiling == "auto",
        )

    @property
    def overlap(self) -> float:
        return 1 - self.stride_px / self.window_px

    @property
    def part_px(self) -> int:
        """A wide overlap multiplies the work, and no part may hold a worker for long."""
        depth = (self.window_px / self.stride_px) ** 2
        return 2048 if self.shared else 4096 if depth < 8 else 1024 if depth < 30 else 512

    @property
    def passes(self) -> float:
        """How often each pixel is computed. A window that lies on two parts is computed for both."""
        return (
            1 if self.shared else (self.window_px / self.stride_px * (1 + self.window_px / self.part_px)) ** 2
        )

    def origins(self, length_px: int) -> range:
        """Along one side of the picture. The last window may overhang, into the mirrored surroundings."""
        steps = max(0, -(-(length_px + 2 * self.halo_px - self.window_px) // self.stride_px))
        return range(-self.halo_px, steps * self.stride_px - self.halo_px + 1, self.stride_px)

    def weights(self, origin: int, length_px: int) -> NDArray[np.float32]:
        """One side of a window's Hamming weights (eq. 21), divided by the sum over all windows. Both are
        separable, so the outer product of two sides is the window's share of the blend."""
        hamming = np.hamming(self.window_px)
        origins = self.origins(length_px)
        reach = (self.window_px - 1) // self.stride_px * self.stride_px
        total = np.zeros(self.window_px + 2 * reach)
        for shift in range(-reach, reach + 1, self.stride_px):
            if origin + shift in origins:
                total[reach + shift : reach + shift + self.window_px] += hamming
        return (hamming / total[reach : reach + self.window_px]).astype(np.float32)
