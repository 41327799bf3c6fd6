"""Where the tiles of a job's result files lie, so that each can be read as one range of bytes.

Only results are opened here, never the uploaded slide, so its label and macro images are out of reach.
"""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from tifffile import COMPRESSION, TiffFile

from polystain.geometry import Size
from polystain.outputs.layers import TILE_PX, Layer
from polystain.outputs.tiles import TileTable
from polystain.report import FileReport
from polystain_app.gateway.stored_file import StoredFile
from polystain_models.errors import PolystainError
from polystain_service.store.storage import Storage

_SUFFIX = re.compile(r"(\.ome\.tif|\.tif|-level\d+\.dcm)$")
_KEPT_INDEXES = 256
"""An index takes 16 bytes a tile: about 1 MB for a large slide's stain, and far less for a map."""


@dataclass(frozen=True)
class _Object:
    storage: Storage
    key: str
    size_bytes: int
    sha256: str


@dataclass(frozen=True)
class _Index:
    size: Size
    bands: int
    lossless: bool
    levels: Sequence[TileTable]


class Pyramid:
    def __init__(self, storage: Storage, prefix: str, files: Sequence[FileReport], name: str) -> None:
        """`files` are a report's, stored under `prefix`."""
        self._storage, self._prefix = storage, prefix
        self._files = _files_of(files, name)
        index = self._index(self._files[0])
        self.layer = Layer(
            name=name,
            size=index.size,
            mpp=self._files[0].mpp or 0,
            background=(0,) if index.bands == 1 else (0, 0, 0),
            lossless=index.lossless,
            is_mask=self._files[0].kind == "positive",
        )

    def read(self, level: int, column: int, row: int) -> bytes:
        """A TIFF holds all levels; DICOM has a file for each."""
        file, inner = (self._files[level], 0) if len(self._files) > 1 else (self._files[0], level)
        table = self._index(file).levels[inner]
        start, length = int(table.offsets[row, column]), int(table.lengths[row, column])
        return b"".join(self._storage.read(self._prefix + file.name, start, start + length))

    def _index(self, file: FileReport) -> _Index:
        return _read_index(_Object(self._storage, self._prefix + file.name, file.bytes, file.sha256))


def _files_of(files: Sequence[FileReport], name: str) -> list[FileReport]:
    layers: dict[str, list[FileReport]] = {}
    for file in files:
        if file.mpp:
            layers.setdefault(_SUFFIX.sub("", file.name), []).append(file)
    # The input comes first, so that "HE" can never mean a virtual stain of that name.
    for wanted in (name, f"INPUT-{name}", f"VIRTUAL-{name}"):
        for known, found in layers.items():
            if known.casefold() == wanted.casefold():
                return found
    raise PolystainError("not_found", f"this job has no such layer; it has {', '.join(layers)}")


@lru_cache(_KEPT_INDEXES)
def _read_index(stored: _Object) -> _Index:
    with io.BufferedReader(StoredFile(stored.storage, stored.key, stored.size_bytes)) as file:
        return _dicom_index(file, stored.size_bytes) if stored.key.endswith(".dcm") else _tiff_index(file)


def _tiff_index(file: io.BufferedReader[StoredFile]) -> _Index:
    with TiffFile(file) as tiff:
        first = tiff.pages.first
        pages = [page.aspage() for page in (*tiff.pages, *(first.pages or ()))]
        size = Size(first.imagewidth, first.imagelength)
        levels = [
            _table(size.reduced(1 << level), page.dataoffsets, page.databytecounts)
            for level, page in enumerate(pages)
        ]
        return _Index(size, first.samplesperpixel, first.compression != COMPRESSION.JPEG, levels)


def _dicom_index(file: io.BufferedReader[StoredFile], size_bytes: int) -> _Index:
    from pydicom import dcmread
    from pydicom.encaps import parse_basic_offsets

    from polystain.outputs.dicom import ITEM, PIXEL_DATA

    dataset = dcmread(file, stop_before_pixels=True)
    file.seek(len(PIXEL_DATA), io.SEEK_CUR)
    offsets = parse_basic_offsets(file) or np.frombuffer(dataset.ExtendedOffsetTable, "<u8").tolist()
    # Each frame is one item, and an item without data ends the file.
    items = np.array([*(file.tell() + each for each in offsets), size_bytes - ITEM.size])
    size = Size(dataset.TotalPixelMatrixColumns, dataset.TotalPixelMatrixRows)
    table = _table(size, (items[:-1] + ITEM.size).tolist(), (np.diff(items) - ITEM.size).tolist())
    return _Index(size, dataset.SamplesPerPixel, False, [table])


def _table(size: Size, offsets: Sequence[int], lengths: Sequence[int]) -> TileTable:
    columns = size.reduced(TILE_PX).width
    return TileTable(*(np.array(each, np.uint64).reshape(-1, columns) for each in (offsets, lengths)))
