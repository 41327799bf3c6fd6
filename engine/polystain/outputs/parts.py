"""Part files: what one rectangle of the slide adds to every layer.

A part file is an uncompressed ZIP, which gives an index and checksums. Its entries:

    note                the engine's statistics
    LAYER/tiles/LEVEL   finished tiles of one level: column, row and length, then the stream, for each
    LAYER/rest          the first level at which the part shares a tile with its neighbours: level and
                        rectangle, then pixels in Zstandard
    LAYER/close-up      a JPEG of the part's most telling place, at full size, for the preview

Tiles and remainders that are all background are left out.
"""

import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile, ZipFile, ZipInfo

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region
from polystain.outputs.atomic import atomic
from polystain.outputs.layers import TILE_PX, Layer
from polystain_models.errors import PolystainError

VERSION = b"polystain part 4"
TILE_HEADER = struct.Struct("<3I")
REST_HEADER = struct.Struct("<5I")


@dataclass(frozen=True)
class Tile:
    level: int
    column: int
    row: int
    data: bytes


class PartWriter:
    """The file appears when the block ends without an error."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._archive = stack.enter_context(ZipFile(stack.enter_context(atomic(self._path)), "w"))
            self._archive.comment = VERSION
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def note(self, data: bytes) -> None:
        self._write("note", data)

    def close_up(self, layer: Layer, pixels: NDArray[np.uint8]) -> None:
        self._write(f"{layer.name}/close-up", bytes(imagecodecs.jpeg8_encode(pixels, 95, subsampling="444")))

    def add(self, layer: Layer, region: Region, pixels: NDArray[np.uint8]) -> None:
        """The part's whole rectangle of a layer, in that layer's pixels. Thread-safe."""
        pixels = np.atleast_3d(pixels)
        if pixels.dtype != np.uint8 or pixels.shape != (region.height, region.width, len(layer.background)):
            raise ValueError(f"{pixels.dtype} pixels of shape {pixels.shape} do not fill {region}")
        if region.clipped(layer.size.region) != region:
            raise ValueError(f"{region} leaves the layer")
        for level in range(layer.level_count):
            if level:
                region, pixels = region.reduced(2), layer.halve(pixels)
            touched = region.reduced(TILE_PX)
            if touched.scaled(TILE_PX).clipped(layer.level_size(level).region) != region:
                if (touched.width, touched.height) != (1, 1):
                    raise ValueError("parts must lie on a grid whose side is a power of two")
                if not layer.is_blank(pixels):
                    header = REST_HEADER.pack(level, *astuple(region))
                    self._write(f"{layer.name}/rest", header + imagecodecs.zstd_encode(pixels.tobytes(), 1))
                return
            self._write(f"{layer.name}/tiles/{level}", b"".join(_encoded(layer, region, pixels)))

    def _write(self, name: str, data: bytes) -> None:
        with self._lock:
            self._archive.writestr(ZipInfo(name), data)


def _encoded(layer: Layer, region: Region, pixels: NDArray[np.uint8]) -> Iterator[bytes]:
    for place in region.split(TILE_PX):
        tile = pixels[place.within(region).slices]
        if not layer.is_blank(tile):
            data = layer.encode(tile)
            yield TILE_HEADER.pack(place.x // TILE_PX, place.y // TILE_PX, len(data))
            yield data


class PartReader:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._names = set(archive.namelist())

    def note(self) -> bytes:
        return self._archive.read("note")

    def close_up(self, layer: Layer) -> NDArray[np.uint8]:
        return np.asarray(imagecodecs.jpeg8_decode(self._archive.read(f"{layer.name}/close-up")))

    def tiles(self, layer: Layer, level: int) -> Iterator[Tile]:
        name = f"{layer.name}/tiles/{level}"
        entry = self._archive.read(name) if name in self._names else b""
        start = 0
        while start < len(entry):
            column, row, length = TILE_HEADER.unpack_from(entry, start)
            start += TILE_HEADER.size + length
            yield Tile(level, column, row, entry[start - length : start])

    def rest(self, layer: Layer) -> tuple[int, Region, NDArray[np.uint8]] | None:
        """A level, a rectangle of it and its pixels."""
        if (name := f"{layer.name}/rest") not in self._names:
            return None
        entry = self._archive.read(name)
        level, *corners = REST_HEADER.unpack_from(entry)
        region = Region(*corners)
        pixels = np.frombuffer(imagecodecs.zstd_decode(entry[REST_HEADER.size :]), np.uint8)
        return level, region, pixels.reshape(region.height, region.width, -1)


@contextmanager
def open_part(path: Path) -> Iterator[PartReader]:
    try:
        with ZipFile(path) as archive:
            if archive.comment != VERSION:
                raise BadZipFile
            yield PartReader(archive)
    except BadZipFile:
        raise PolystainError(
            "internal", "a stored part of the result is damaged or from another version; run the job again"
        ) from None


def read_note(path: Path) -> bytes:
    with open_part(path) as part:
        return part.note()
