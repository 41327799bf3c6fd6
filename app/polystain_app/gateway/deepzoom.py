"""A stored pyramid, presented as Deep Zoom.

Deep Zoom counts levels up from one pixel and cuts tiles at the image's edge. A stored pyramid counts down from
full size, ends at one tile and pads its tiles. Both halve and round up, so most tiles pass through untouched.
"""

import imagecodecs
import numpy as np

from polystain.outputs.layers import JPEG_QUALITY, TILE_PX, Layer
from polystain_app.gateway.pyramids import Pyramid
from polystain_models.errors import PolystainError


def tile_format(layer: Layer) -> str:
    return "png" if layer.lossless else "jpeg"


def descriptor(layer: Layer) -> str:
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<Image xmlns="http://schemas.microsoft.com/deepzoom/2008" '
        f'Format="{tile_format(layer)}" Overlap="0" TileSize="{TILE_PX}">'
        f'<Size Width="{layer.size.width}" Height="{layer.size.height}"/></Image>\n'
    )


def tile(pyramid: Pyramid, zoom: int, column: int, row: int, format: str) -> bytes:
    layer = pyramid.layer
    level = (max(layer.size.width, layer.size.height) - 1).bit_length() - zoom
    if format != tile_format(layer) or level < 0 or layer.tile_region(level, column, row).empty:
        raise PolystainError("not_found", "there is no such tile; the layer's .dzi gives its size and format")

    stored_level = min(level, layer.level_count - 1)
    data = pyramid.read(stored_level, column, row)
    area = layer.tile_region(stored_level, column, row)
    if not layer.lossless and level == stored_level and area.width == area.height == TILE_PX:
        return data
    pixels = layer.decode(data)[: area.height, : area.width]
    for _ in range(level - stored_level):
        pixels = layer.halve(pixels)
    pixels = np.ascontiguousarray(pixels)
    if layer.lossless:
        return bytes(imagecodecs.png_encode(pixels, level=1))
    return bytes(imagecodecs.jpeg8_encode(pixels, JPEG_QUALITY, subsampling="444"))
