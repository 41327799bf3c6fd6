"""Outlines as GeoJSON, in the form that QuPath imports."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from polystain.outputs.atomic import atomic

COLOURS = {"Doubtful": (230, 120, 0), "Positive": (0, 150, 90)}


@dataclass(frozen=True)
class Outline:
    kind: str
    """One of COLOURS."""
    stain: str
    verdict: str
    rings: list[NDArray[np.float64]]
    """Its edge and then its holes, in the slide plane, which like QuPath's counts from the corner of the scanned
    bounds."""
    measurements: dict[str, float]


def write_geojson(path: Path, outlines: Iterable[Outline]) -> None:
    # One at a time: many lists of points at once would set off Python's slowest garbage collection.
    features = b",".join(to_json(_feature(each)) for each in outlines)
    with atomic(path) as temporary:
        temporary.write_bytes(b'{"type":"FeatureCollection","features":[%b]}' % features)


def _feature(outline: Outline) -> dict[str, Any]:
    rings = [ring.round(1).tolist() for ring in outline.rings]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [[*ring, ring[0]] for ring in rings]},
        "properties": {
            "objectType": "annotation",
            "classification": {
                "name": f"{outline.kind} virtual {outline.stain}",
                "color": COLOURS[outline.kind],
            },
            "measurements": outline.measurements,
            "metadata": {"stain": outline.stain, "verdict": outline.verdict},
        },
    }
