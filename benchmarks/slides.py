"""Slides of any size, made from a real one's densest tissue."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

from polystain.geometry import Region, Size
from polystain.outputs.layers import Layer
from polystain.outputs.parts import PartWriter
from polystain.outputs.pyramid import write_layer
from polystain.slides.open import open_slide
from polystain.slides.view import View
from polystain.tissue import survey, tissue_cells

PART_PX = 2048


def densest_tissue(slide: Path) -> np.ndarray:
    """512 px at 1 µm/px."""
    with open_slide(slide) as opened:
        view = View(opened, 1.0)
        found = survey(view)
        corners = (Region(each.x, each.y, 512, 512) for each in view.size.region.split(256))
        tiles = (view.read(each).rgb for each in corners if found.squares(each).all())
        return max(tiles, key=lambda tile: tissue_cells(tile, found.glass_rgb).mean())


def make_slide(
    path: Path, tissue: np.ndarray, size: Size, solid: Size | None = None, mpp: float = 1.0
) -> Path:
    """Glass of `size` µm, with `solid` µm of tissue in its corner; all tissue without `solid`."""
    tile = cv2.resize(tissue, None, fx=1 / mpp, fy=1 / mpp, interpolation=cv2.INTER_CUBIC)
    whole, filled = (
        Size(round(each.width / mpp), round(each.height / mpp)) for each in (size, solid or size)
    )
    layer = Layer(name=path.stem, size=whole, mpp=mpp, background=(243, 243, 243), lossless=False)
    repeated = np.pad(tile, ((0, len(tile) + PART_PX), (0, len(tile) + PART_PX), (0, 0)), "symmetric")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        parts = []
        for part in filled.reduced(PART_PX).region.scaled(PART_PX).clipped(whole.region).split(PART_PX):
            pixels, inside = layer.blank(part.size), part.clipped(filled.region)
            source = Region(part.x % (2 * len(tile)), part.y % (2 * len(tile)), inside.width, inside.height)
            pixels[inside.within(part).slices] = repeated[source.slices]
            parts.append(Path(scratch) / str(len(parts)))
            with PartWriter(parts[-1]) as writer:
                writer.add(layer, part, pixels)
        return write_layer(layer, parts, path.parent, "tiff", {"kind": "he"})[0]
