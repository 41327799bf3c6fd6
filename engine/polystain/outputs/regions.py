"""Doubtful regions as GeoJSON, in the form that QuPath imports."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from polystain.geometry import Region
from polystain.outputs.atomic import atomic

COLOUR_RGB = (230, 120, 0)


@dataclass(frozen=True)
class DoubtfulRegion:
    region: Region
    """In the slide plane, which like QuPath's counts from the corner of the scanned bounds."""
    stain: str
    confidence: float


def write_geojson(path: Path, regions: Iterable[DoubtfulRegion]) -> None:
    collection = {"type": "FeatureCollection", "features": [_feature(doubt) for doubt in regions]}
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(collection, allow_nan=False))


def _feature(doubt: DoubtfulRegion) -> dict[str, Any]:
    box = doubt.region
    ring = [(box.x, box.y), (box.right, box.y), (box.right, box.bottom), (box.x, box.bottom), (box.x, box.y)]
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {
            "objectType": "annotation",
            "classification": {"name": f"Doubtful virtual {doubt.stain}", "color": COLOUR_RGB},
            "measurements": {"confidence": round(float(doubt.confidence), 3)},
            "metadata": {"stain": doubt.stain},
        },
    }
