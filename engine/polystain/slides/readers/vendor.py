"""Scanners' own formats and DICOM, through OpenSlide."""

import math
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

TIFF_BASED = ("argos", "huron", "leica", "philips", "trestle", "ventana")


class VendorReader(Reader):
    def __init__(self, path: Path, format: str) -> None:
        self.format = format
        self._path = path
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
            return openslide.OpenSlide(self._path)
        except openslide.OpenSlideError:
            raise corrupt(
                f"this {self.format} slide is damaged, lacks a file or is not brightfield"
            ) from None

    def _check_whole(self) -> None:
        """OpenSlide opens a file that is cut off, as long as its header is there."""
        if self.format in TIFF_BASED:
            with tiff_header.parsed(self._path) as tiff:
                tiff_header.whole_pages(tiff)
        elif self.format == "dicom":
            try:
                for index, level in enumerate(self.levels):
                    self._read(self._handle, index, Region(level.size.width - 1, level.size.height - 1, 1, 1))
            except openslide.OpenSlideError:
                raise corrupt("the last frame of a DICOM file is cut off or cannot be decoded") from None

    def read_tile(self, level: int, tile: Region) -> NDArray[np.uint8]:
        try:
            return self._read(self._handle, level, tile)
        except openslide.OpenSlideError:
            # One bad tile, perhaps another thread's, spoils a handle for good. Only a private one can
            # tell whether this tile is bad.
            handle = self._open()
            try:
                rgb = self._read(handle, level, tile)
            except openslide.OpenSlideError:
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
