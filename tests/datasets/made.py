"""Stained slides made from the demo slide, so that the true answer is known."""

import cv2
import numpy as np

from polystain.datasets.layout import write_rgb
from polystain.slides.open import open_slide
from polystain.slides.view import View
from tests.data import DEMO_SLIDE

HEADER = "case,he,stained,stain,pairing,he_mpp,stained_mpp"


def demo_rgb():
    """At 1 µm/px."""
    with open_slide(DEMO_SLIDE) as slide:
        view = View(slide, 1.0)
        return view.read(view.size.region).rgb


def recoloured(rgb):
    """Pink becomes brown."""
    return np.ascontiguousarray(rgb[..., [0, 2, 1]])


def moved(rgb, degrees, mirrored=False, bend_px=0.0):
    """Turned about its middle on a larger slide, and bent in waves that are 1 mm long."""
    height, width = rgb.shape[:2]
    side = int(np.hypot(width, height))
    x, y = np.meshgrid(*[np.arange(side, dtype=np.float32) - side / 2] * 2)
    x, y = x + bend_px * np.sin(y / 160), y + bend_px * np.cos(x / 160)
    cos, sin = float(np.cos(np.radians(degrees))), float(np.sin(np.radians(degrees)))
    x, y = (cos * x - sin * y) * (-1 if mirrored else 1), sin * x + cos * y
    return cv2.remap(rgb, x + width / 2, y + height / 2, cv2.INTER_CUBIC, borderValue=(243, 243, 243))


def write_table(folder, rows, **slides):
    for name, rgb in slides.items():
        write_rgb(folder / f"{name}.png", rgb)
    (folder / "pairs.csv").write_text("\n".join([HEADER, *rows]) + "\n", "utf-8")
    return folder / "pairs.csv"
