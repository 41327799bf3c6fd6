"""Outlines drawn on an H&E in QuPath, as labels."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.labels import DOT_UM, Known, Labels
from polystain.geometry import Region
from polystain.slides.view import View
from polystain_models.errors import PolystainError

_CLASSES = {"positive": Known.POSITIVE, "negative": Known.NEGATIVE}
_LARGEST_BYTES = 512 << 20
_FRACTION_BITS = 4

Rings = list[NDArray[np.float64]]
"""An edge and its holes. A ring of one point is a dot on a cell."""


@dataclass(frozen=True)
class _Shape:
    kind: Known
    rings: Rings
    box: Region


class Annotations:
    def __init__(self, path: Path, view: View) -> None:
        scale = np.array([view.size.width / view.region.width, view.size.height / view.region.height])
        drawn = [(kind, [ring * scale for ring in rings]) for kind, rings in _read(path)]
        # A small outline inside a large one is the exception to it.
        drawn.sort(key=lambda each: -cv2.contourArea(each[1][0].astype(np.float32)))
        self._dot_px = max(1, round(DOT_UM / view.mpp))
        self._shapes = [
            _Shape(kind, rings, Region(*cv2.boundingRect(rings[0].astype(np.float32))).grown(self._dot_px))
            for kind, rings in drawn
        ]
        self._boxes = np.array([(s.box.x, s.box.y, s.box.right, s.box.bottom) for s in self._shapes]).reshape(
            -1, 4
        )
        if len(self._touching(view.size.region)) < len(self._shapes):
            raise _invalid(
                "some outlines lie outside the H&E; export them from this very slide, in its own pixels"
            )

    def labels(self, tile: Region) -> Labels:
        known = np.zeros((tile.height, tile.width), np.uint8)
        for shape in self._touching(tile):
            box = shape.box.clipped(tile)
            inside = np.zeros((box.height, box.width), np.uint8)
            # GeoJSON counts from the corners of pixels, and OpenCV from their centres.
            rings = [
                np.rint((ring - (box.x, box.y) - 0.5) * 2**_FRACTION_BITS).astype(np.int32)
                for ring in shape.rings
            ]
            if len(rings[0]) == 1:
                cv2.circle(
                    inside,
                    rings[0][0].tolist(),
                    self._dot_px << _FRACTION_BITS,
                    (1,),
                    cv2.FILLED,
                    shift=_FRACTION_BITS,
                )
            else:
                cv2.fillPoly(inside, rings, (1,), shift=_FRACTION_BITS)
            known[box.within(tile).slices][inside > 0] = shape.kind
        return Labels.of(known)

    def _touching(self, tile: Region) -> list[_Shape]:
        near = (self._boxes[:, :2] < (tile.right, tile.bottom)) & (self._boxes[:, 2:] > (tile.x, tile.y))
        return [self._shapes[index] for index in np.flatnonzero(near.all(1))]


def _read(path: Path) -> list[tuple[Known, Rings]]:
    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise _invalid("the file is over 512 MB; export the annotations without the detections")
        document = json.loads(path.read_bytes())
        features = document if isinstance(document, list) else document.get("features", [document])
        found = [
            (kind, rings)
            for feature in features
            if (kind := _CLASSES.get(_class_of(feature)))
            for rings in _shapes_of(feature["geometry"])
        ]
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        raise _invalid("it is not GeoJSON; in QuPath, use File › Export objects as GeoJSON") from None
    if features and not found:
        raise _invalid("no outline has the class Positive or Negative; set those classes in QuPath")
    return found


def _class_of(feature: Any) -> str:
    """Of a derived class, such as `Tumor: Positive`, the last part."""
    given = (feature.get("properties") or {}).get("classification") or ""
    name: str = given if isinstance(given, str) else given.get("name") or ":".join(given.get("names", ()))
    return name.rpartition(":")[2].strip().casefold()


def _shapes_of(geometry: Any) -> Iterator[Rings]:
    """A line has no inside."""
    kind, given = geometry["type"], geometry.get("coordinates")
    for each in geometry.get("geometries", ()):
        yield from _shapes_of(each)
    parts = given if kind.startswith("Multi") else [given]
    for part in parts if kind.endswith(("Polygon", "Point")) else ():
        rings = [
            np.array(ring, np.float64)[:, :2] for ring in (part if kind.endswith("Polygon") else [[part]])
        ]
        if not all((abs(ring) < 1e7).all() for ring in rings):
            raise ValueError
        yield from [rings] * bool(rings)


def _invalid(detail: str) -> PolystainError:
    return PolystainError("invalid_dataset", detail)
