"""PNG, JPEG and TIFF in strips, through libvips.

These have no random access. At the first read libvips decodes the whole image, into a temporary file
if it is larger than 100 MB.
"""

import errno
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
from numpy.typing import NDArray

from polystain.geometry import Region, Size
from polystain.slides import limits
from polystain.slides.readers.base import Level, SampleReader, Spacing, corrupt
from polystain_models.errors import MachineFault

TILE = Size(512, 512)


class PlainReader(SampleReader):
    def __init__(self, path: Path, format: str, page: int | None = None) -> None:
        self.format = format
        # A descriptor, because libvips caches by file name and reads options from brackets in one.
        with path.open("rb") as file:
            source = pyvips.Source.new_from_descriptor(file.fileno())
        # libvips' own limit takes a strip of 50 MB for damage. `open_tiff` has bounded the strips.
        options = {} if page is None else {"page": page, "unlimited": True}
        # libjpeg only warns of damaged data, and goes on with wrong pixels.
        fail_on = "warning" if format == "jpeg" else "error"
        try:
            image = getattr(pyvips.Image, f"{format}load_source")(source, fail_on=fail_on, **options)
        except pyvips.Error:
            raise corrupt(f"the {format.upper()} header is damaged") from None
        size = Size(image.width, image.height)
        limits.check_pixels(size, limits.MAX_UNTILED_PIXELS, "an image without tiles")
        limits.check_backing(size, size, path.stat().st_size)
        self.levels = (Level(size, TILE),)
        self.spacing = Spacing(1000 / (image.xres or 1), 1000 / (image.yres or 1), "resolution-tag")
        if image.interpretation == "cmyk":
            image = image.colourspace("srgb")
        self.is_colour = image.bands in (3, 4)
        self._image = image
        self._lock = threading.Lock()

    def read_samples(self, level: int, tile: Region) -> NDArray[Any]:
        image = self._image
        try:
            with self._lock:
                data = pyvips.Region.new(image).fetch(tile.x, tile.y, tile.width, tile.height)
        except pyvips.Error as error:
            if os.strerror(errno.ENOSPC) in str(error):
                raise MachineFault(
                    "storage_unavailable", "there is no room to decode the image; free some, or set TMPDIR"
                ) from None
            raise corrupt(f"the {self.format.upper()} image is cut off or damaged") from None
        samples = np.frombuffer(data, np.uint16 if image.format == "ushort" else np.uint8)
        return samples.reshape(tile.height, tile.width, image.bands)

    def close(self) -> None:
        self._image = None
