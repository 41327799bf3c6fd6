"""OME-Zarr 0.4 and 0.5, as a single image or as bioformats2raw's series of them."""

import itertools
import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region, Size
from polystain.slides import limits
from polystain.slides.readers.base import (
    Level,
    SampleReader,
    Spacing,
    UnreadableTileError,
    corrupt,
    whole_scale,
)
from polystain.slides.readers.scenes import Picture
from polystain_models.errors import PolystainError

_MICRONS_IN = {"nanometer": 1e-3, "micrometer": 1.0, "micron": 1.0, "millimeter": 1e3, "meter": 1e6}
_CODECS = {"blosc", "zlib", "gzip", "zstd", "lz4"}
"""Format 2 may name any codec of numcodecs, among them one that unpickles."""
_OLDEST_AXES = [{"name": name} for name in "tczyx"]


def zarr_pictures(root: Path) -> list[Picture]:
    try:
        groups = [root] if "multiscales" in _attributes(root) else list(_series(root))
        pictures = [picture for group in groups for picture in _pictures(group)]
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        raise corrupt("the OME-Zarr's headers are missing or damaged") from None
    if not pictures:
        raise PolystainError(
            "unsupported_format", "this Zarr holds no OME image; export it as OME-Zarr or OME-TIFF"
        )
    return pictures


def _series(root: Path) -> Iterator[Path]:
    return itertools.takewhile(Path.is_dir, (root / str(number) for number in itertools.count()))


def _attributes(group: Path) -> Any:
    if (group / "zarr.json").exists():
        return json.loads((group / "zarr.json").read_bytes()).get("attributes", {}).get("ome", {})
    return json.loads((group / ".zattrs").read_bytes()) if (group / ".zattrs").exists() else {}


def _pictures(group: Path) -> list[Picture]:
    """One for each point in time."""
    attributes = _attributes(group)
    image = attributes["multiscales"][0]
    axes = [each if isinstance(each, dict) else {"name": each} for each in image.get("axes", _OLDEST_AXES)]
    names = [each["name"].lower() for each in axes]
    arrays = [_array(group, each["path"]) for each in image["datasets"]]
    sides = dict(zip(names, arrays[0].shape, strict=True))
    steps = [
        *image["datasets"][0].get("coordinateTransformations", ()),
        *image.get("coordinateTransformations", ()),
    ]
    across, down = (
        math.prod(step["scale"][index] for step in steps if step["type"] == "scale")
        * _MICRONS_IN.get(axes[index].get("unit", ""), 0)
        for index in map(names.index, "xy")
    )
    spacing = Spacing(across, down, "ome-zarr") if across and down else None
    labels = [each.get("label", "") for each in attributes.get("omero", {}).get("channels", ())]
    if sides.get("t", 1) > limits.MAX_SCENES or sides.get("c", 1) > limits.MAX_SCENES:
        raise ValueError
    return [
        Picture(
            Size(sides["x"], sides["y"]),
            spacing,
            partial(ZarrReader, arrays, names, spacing, time),
            image.get("name") or "",
            sides.get("z", 1),
            labels if len(labels) == sides.get("c", 1) else [""] * sides.get("c", 1),
        )
        for time in range(sides.get("t", 1))
    ]


def _array(group: Path, name: str) -> Any:
    import zarr

    folder = group / name
    if not folder.resolve().is_relative_to(group.resolve()):
        raise PolystainError("unsupported_format", "the OME-Zarr names a place outside its folder")
    older = not (folder / "zarr.json").exists()
    if older:
        header = json.loads((folder / ".zarray").read_bytes())
        if header.get("filters") or (header["compressor"] or {"id": "zlib"})["id"] not in _CODECS:
            raise PolystainError(
                "unsupported_format", "the OME-Zarr's compression can't be read; use Blosc, zlib or zstd"
            )
    array = zarr.open_array(folder, mode="r", zarr_format=2 if older else 3)
    if array.dtype.kind != "u" or array.dtype.itemsize > 2:
        raise PolystainError(
            "unsupported_format", "the OME-Zarr's samples are not 8- or 16-bit; export it as RGB"
        )
    limits.check_pixels(
        Size(math.prod(array.chunks[:-1]), array.chunks[-1]), limits.MAX_TILE_PIXELS, "one chunk"
    )
    return array


class ZarrReader(SampleReader):
    format = "ome-zarr"
    is_colour = False

    def __init__(
        self, arrays: list[Any], axes: list[str], spacing: Spacing | None, time: int, plane: int, channel: int
    ) -> None:
        self._axes, self._place, self.spacing = axes, {"t": time, "z": plane, "c": channel}, spacing
        x, y = axes.index("x"), axes.index("y")
        # A level that is reduced in depth too holds other planes.
        self._arrays = [
            each
            for each in arrays
            if all(each.shape[i] == arrays[0].shape[i] for i in range(len(axes)) if i not in (x, y))
        ]
        sizes = [Size(each.shape[x], each.shape[y]) for each in self._arrays]
        self.levels = tuple(
            Level(
                size,
                Size(*(max(each.chunks[axis], 256) for axis in (x, y))),
                whole_scale(sizes[0], size) or sizes[0].width / size.width,
            )
            for each, size in zip(self._arrays, sizes, strict=True)
        )

    def read_samples(self, level: int, tile: Region) -> NDArray[Any]:
        place = self._place | dict(zip("yx", tile.slices, strict=True))
        try:
            samples = self._arrays[level][tuple(place.get(axis, 0) for axis in self._axes)]
        except RuntimeError, ValueError, OSError:
            raise UnreadableTileError from None
        upright = samples if self._axes.index("y") < self._axes.index("x") else samples.T
        return np.ascontiguousarray(upright, upright.dtype.newbyteorder("="))[..., None]
