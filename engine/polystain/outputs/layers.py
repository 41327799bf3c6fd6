"""A layer is one pyramidal image of a result. This is its geometry, and how its tiles are coded."""

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region, Size
from polystain_models.schema import Record

TILE_PX = 256
JPEG_QUALITY = 86
"""Colour is YCbCr 4:2:0, as scanners write it. Bio-Formats converts YCbCr that is not subsampled twice, which turns
the whole stain magenta, and RGB takes four times the bytes."""

GLASS = 0
NOT_STAINED = 1
"""In a map, these two are labels, and 2 to 255 are values."""


class Layer(Record):
    name: str
    """The stem of its file's name."""
    size: Size
    mpp: float
    background: tuple[int] | tuple[int, int, int]
    lossless: bool
    is_mask: bool = False
    """One band of 0 and 255, whose coarser levels hold shares."""

    @property
    def is_map(self) -> bool:
        return self.lossless and len(self.background) == 1 and not self.is_mask

    @property
    def level_count(self) -> int:
        """Each level is half the one before, rounded up, and the last fits one tile."""
        tiles = self.size.reduced(TILE_PX)
        return (max(tiles.width, tiles.height) - 1).bit_length() + 1

    def level_size(self, level: int) -> Size:
        return self.size.reduced(1 << level)

    def tile_region(self, level: int, column: int, row: int) -> Region:
        return Region(column, row, 1, 1).scaled(TILE_PX).clipped(self.level_size(level).region)

    def blank(self, size: Size) -> NDArray[np.uint8]:
        """Background, as (height, width, bands) like all pixels here."""
        return np.tile(np.array(self.background, np.uint8), (size.height, size.width, 1))

    def is_blank(self, pixels: NDArray[np.uint8]) -> bool:
        """Most are told by their first row, as bytes: each step of NumPy's lets another thread take the interpreter."""
        row = bytes(self.background) * pixels.shape[1]
        return pixels[0].tobytes() == row and bool((pixels == pixels[0]).all())

    def encode(self, pixels: NDArray[np.uint8]) -> bytes:
        """A whole tile, as a stream that stands alone: JPEG, or zlib if lossless."""
        height, width, bands = pixels.shape
        if (height, width) != (TILE_PX, TILE_PX):
            # Repeating the edge keeps JPEG from ringing into the image.
            pixels = np.pad(pixels, ((0, TILE_PX - height), (0, TILE_PX - width), (0, 0)), mode="edge")
        pixels = np.ascontiguousarray(pixels)
        if self.lossless:
            return bytes(imagecodecs.deflate_encode(pixels.tobytes(), 3))
        return bytes(
            imagecodecs.jpeg8_encode(pixels, JPEG_QUALITY, subsampling="420" if bands == 3 else None)
        )

    def decode(self, data: bytes) -> NDArray[np.uint8]:
        flat = (
            np.frombuffer(imagecodecs.deflate_decode(data, out=TILE_PX**2 * len(self.background)), np.uint8)
            if self.lossless
            else imagecodecs.jpeg8_decode(data)
        )
        return flat.reshape(TILE_PX, TILE_PX, -1)

    def halve(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """The same area, one level up."""
        height, width, bands = pixels.shape
        if height % 2 or width % 2:
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        if self.is_map:
            return _halve_map(pixels)
        half = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return np.asarray(half, np.uint8).reshape(*half.shape[:2], bands)


def _halve_map(cells: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The mean of each four cells' values, unless more of them are not stained. Glass has no say."""
    four = np.stack([cells[y::2, x::2] for y in (0, 1) for x in (0, 1)])
    valued = four > NOT_STAINED
    count = valued.sum(0)
    mean = ((four * valued).sum(0) + count // 2) // np.maximum(count, 1)
    return np.where((four == NOT_STAINED).sum(0) > count, NOT_STAINED, mean).astype(np.uint8)
