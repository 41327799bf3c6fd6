"""From part files to a layer's files. Finished tiles are copied, never encoded again."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.options import OutputFormat
from polystain.outputs.layers import Layer
from polystain.outputs.provenance import describe
from polystain.outputs.tiff import write_tiff
from polystain.outputs.tiles import gather_tiles
from polystain_models.errors import PolystainError


def check_format(format: OutputFormat) -> None:
    if format == "dicom" and not find_spec("pydicom"):
        raise PolystainError("invalid_field", "format: dicom needs an extra; pip install 'polystain[dicom]'")


def write_layer(
    layer: Layer,
    part_files: Iterable[Path],
    folder: Path,
    format: OutputFormat,
    provenance: dict[str, str],
    filing: dict[str, str] | None = None,
) -> list[Path]:
    """One file, or for DICOM one for each level, finest first. `part_files` is walked once."""
    if format == "dicom":
        check_format(format)
        from polystain.outputs.dicom import write_dicom

        return write_dicom(layer, part_files, folder, provenance, filing or {})
    path = folder / f"{layer.name}{'.ome.tif' if format == 'ome-tiff' else '.tif'}"
    write_tiff(layer, part_files, path, describe(provenance), ome=format == "ome-tiff")
    return [path]


def overview(layer: Layer, part_files: Iterable[Path], max_side_px: int) -> NDArray[np.uint8]:
    """The whole layer, no longer than `max_side_px`: (height, width, 3), or (height, width) for one band."""
    longest = max(layer.size.width, layer.size.height)
    level = min(max(0, (longest // max_side_px).bit_length() - 1), layer.level_count - 1)
    pixels = layer.blank(layer.level_size(level))
    for tile in gather_tiles(layer, part_files, range(level, level + 1)):
        area = layer.tile_region(level, tile.column, tile.row)
        pixels[area.slices] = layer.decode(tile.data)[: area.height, : area.width]
    shrink = min(1.0, max_side_px / longest)
    shape = max(1, round(layer.size.width * shrink)), max(1, round(layer.size.height * shrink))
    method = cv2.INTER_NEAREST_EXACT if layer.is_map else cv2.INTER_AREA
    return np.asarray(cv2.resize(pixels, shape, interpolation=method), np.uint8)
