"""Stained slides made from the demo slide, so that the true answer is known."""

import json

import cv2
import numpy as np

from polystain.datasets.layout import write_rgb
from polystain.positive import dye
from polystain.slides.open import open_slide
from polystain.slides.view import View
from tests.data import DEMO_SLIDE
from tests.slides import samples

HEADER = "case,he,stained,stain,pairing,he_mpp,stained_mpp"


def demo_rgb():
    """At 1 µm/px."""
    with open_slide(DEMO_SLIDE) as slide:
        view = View(slide, 1.0)
        return view.read(view.size.region).rgb


def recoloured(rgb):
    """Pink becomes brown."""
    return np.ascontiguousarray(rgb[..., [0, 2, 1]])


def moved(rgb, degrees, mirrored=False, bend_px=0.0, glass=243):
    """Turned about its middle on a larger slide, and bent in waves that are 1 mm long."""
    height, width = rgb.shape[:2]
    side = int(np.hypot(width, height))
    x, y = np.meshgrid(*[np.arange(side, dtype=np.float32) - side / 2] * 2)
    x, y = x + bend_px * np.sin(y / 160), y + bend_px * np.cos(x / 160)
    cos, sin = float(np.cos(np.radians(degrees))), float(np.sin(np.radians(degrees)))
    x, y = (cos * x - sin * y) * (-1 if mirrored else 1), sin * x + cos * y
    return cv2.remap(rgb, x + width / 2, y + height / 2, cv2.INTER_CUBIC, borderValue=(glass,) * 3)


def write_table(folder, rows, **slides):
    for name, rgb in slides.items():
        write_rgb(folder / f"{name}.png", rgb)
    (folder / "pairs.csv").write_text("\n".join([HEADER, *rows]) + "\n", "utf-8")
    return folder / "pairs.csv"


def multiplex(path, he, degrees=0, mirrored=False, **markers):
    """A fluorescence scan of the same section, with a channel for each mask."""
    noise = np.random.default_rng(0).normal(150, 30, he.shape[:2])
    planes = [20_000 * (dye(he, 0) - 0.02).clip(0), *(noise + 3000 * mask for mask in markers.values())]
    scan = np.stack([moved(each.astype(np.float32), degrees, mirrored, 2, glass=150) for each in planes])
    return samples.ome(
        path, (scan.clip(0).astype(np.uint16), "CYX", {"Channel": {"Name": ["DAPI", *markers]}})
    )


def outlines(path, *boxes):
    """Each is a class, x, y, width and height, as QuPath exports it."""
    features = [
        {
            "type": "Feature",
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[x, y], [x + w, y], [x + w, y + h], [x, y + h], [x, y]]],
            },
            "properties": {"objectType": "annotation", "classification": {"name": name, "color": [1, 2, 3]}},
        }
        for name, x, y, w, h in boxes
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path
