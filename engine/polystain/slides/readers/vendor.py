"""Scanners' own formats and DICOM, through OpenSlide."""

import math
import re
from pathlib import Path

import numpy as np
import openslide
from numpy.typing import NDArray

from polystain.geometry import Region, Size
from polystain.slides.readers import tiff_header
from polystain.slides.readers.base import (
    Level,
    Reader,
    Spacing,
    UnreadableTileError,
    corrupt,
    to_rgb,
    whole_scale,
)
from polystain_models.errors import PolystainError

TIFF_BASED = ("argos", "huron", "leica", "philips", "trestle", "ventana")
_UNSUPPORTED = {
    "TotalPixelMatrixFocalPlanes": "has several focal planes; export one plane, or all of them as OME-TIFF",
    "Unsupported transfer syntax": "has a compression, such as JPEG-LS, HTJ2K or JPEG XL, that can't be read",
    "Unsupported photometric": "stores its colours in a form, such as YBR_FULL, that can't be read",
    "Attribute ": "is not 8-bit RGB in one plane",
    "ompression": "has a compression, such as JPEG XR, that can't be read",
    "Bad direction": "was stitched in a direction that can't be read",
    "dissimilar main images": "holds scans of different kinds",
    "subblock dimension": "has focal planes, channels or times",
    "not supported": "has a kind of pixel or layout that can't be read",
}
"""By the words of OpenSlide 4.0's errors, which may also hold the file's name and so are never passed on."""


def vendor_refusal(error: Exception, damage: str) -> PolystainError:
    """A valid slide that OpenSlide can't read must not be called damaged."""
    said = str(error)
    if re.search(r"[Uu]nsupported|not supported|Bad direction|Attribute .* != |subblock dimension", said):
        cause = next(
            (cause for words, cause in _UNSUPPORTED.items() if words in said), _UNSUPPORTED["not supported"]
        )
        way_out = "" if ";" in cause else "; convert it to OME-TIFF, as with bioformats2raw and raw2ometiff"
        return PolystainError("unsupported_format", f"the slide {cause}{way_out}")
    return corrupt(damage)


class VendorReader(Reader):
    path: Path

    def __init__(self, path: Path, format: str) -> None:
        self.format = format
        self.path = path
        self._handle = handle = self._open()
        facts = dict(handle.properties)
        full = Size(*handle.dimensions)
        bounds = Region(
            *(
                int(facts.get(f"openslide.bounds-{name}", default))
                for name, default in (("x", 0), ("y", 0), ("width", full.width), ("height", full.height))
            )
        )
        self.offset_px = (bounds.x, bounds.y)
        self.is_fluorescence = facts.get("mirax.GENERAL.SLIDE_TYPE") == "SLIDE_TYPE_FLUORESCENCE"
        self.description = facts.get("dicom.ImageComments", "")
        if "openslide.mpp-x" in facts and "openslide.mpp-y" in facts:
            self.spacing = Spacing(float(facts["openslide.mpp-x"]), float(facts["openslide.mpp-y"]), "vendor")

        levels = []
        self._corners = []
        self._downsamples = handle.level_downsamples
        for index, (size, downsample) in enumerate(
            zip(handle.level_dimensions, self._downsamples, strict=True)
        ):
            scale = whole_scale(full, Size(*size)) or downsample
            x, y = math.floor(bounds.x / scale), math.floor(bounds.y / scale)
            covered = Size(
                max(1, min(size[0], math.ceil(bounds.right / scale)) - x),
                max(1, min(size[1], math.ceil(bounds.bottom / scale)) - y),
            )
            tile = Size(
                *(_side(facts.get(f"openslide.level[{index}].tile-{n}")) for n in ("width", "height"))
            )
            levels.append(Level(covered, tile, scale, x * scale - bounds.x, y * scale - bounds.y))
            self._corners.append((x, y))
        self.levels = tuple(levels)
        self._check_whole()

    def _open(self) -> openslide.OpenSlide:
        try:
            return openslide.OpenSlide(self.path)
        except openslide.OpenSlideError as error:
            raise vendor_refusal(
                error, f"this {self.format} slide is damaged, lacks a file or is not brightfield"
            ) from None

    def _check_whole(self) -> None:
        """OpenSlide opens a file that is cut off, as long as its header is there."""
        if self.format in TIFF_BASED:
            with tiff_header.parsed(self.path) as tiff:
                tiff_header.whole_pages(tiff)
        elif self.format == "dicom":
            try:
                for index, level in enumerate(self.levels):
                    self._read(self._handle, index, Region(level.size.width - 1, level.size.height - 1, 1, 1))
            except openslide.OpenSlideError as error:
                raise vendor_refusal(
                    error, "the last frame of a DICOM file is cut off or cannot be decoded"
                ) from None

    def read_tile(self, level: int, tile: Region) -> NDArray[np.uint8]:
        try:
            return self._read(self._handle, level, tile)
        except openslide.OpenSlideError:
            # One bad tile, perhaps another thread's, spoils a handle for good. Only a private one can
            # tell whether this tile is bad.
            handle = self._open()
            try:
                rgb = self._read(handle, level, tile)
            except openslide.OpenSlideError as error:
                if (refusal := vendor_refusal(error, "")).code == "unsupported_format":
                    raise refusal from None
                raise UnreadableTileError from None
            self._handle = handle
            return rgb

    def _read(self, handle: openslide.OpenSlide, level: int, tile: Region) -> NDArray[np.uint8]:
        # OpenSlide divides by its own downsample to find the place in the level.
        (x, y), downsample = self._corners[level], self._downsamples[level]
        corner = round((x + tile.x) * downsample), round((y + tile.y) * downsample)
        return to_rgb(np.asarray(handle.read_region(corner, level, (tile.width, tile.height))))

    def close(self) -> None:
        self._handle.close()


def _side(stored: str | None) -> int:
    """The stored tile's side, so that damage is marked no wider than it is, unless that makes reads slow."""
    return int(stored) if stored and 128 <= int(stored) <= 1024 else 512
