"""An image that is already in memory."""

import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region, Size
from polystain.slides.readers.base import Level, Reader
from polystain_models.errors import PolystainError


class MemoryReader(Reader):
    format = "array"

    def __init__(self, rgb: NDArray[np.uint8]) -> None:
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise PolystainError(
                "invalid_field",
                f"rgb: give a uint8 array of shape (height, width, 3), not {rgb.dtype} of shape {rgb.shape}",
            )
        self._rgb = rgb
        self.levels = (Level(Size(rgb.shape[1], rgb.shape[0]), Size(1024, 1024)),)

    def read_tile(self, level: int, tile: Region) -> NDArray[np.uint8]:
        return self._rgb[tile.slices]
