import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from polystain.geometry import Size
from polystain.outputs.layers import Layer
from polystain.outputs.parts import PartWriter
from polystain.outputs.pyramid import write_layer
from polystain.report import FileReport
from polystain_app.gateway import deepzoom
from polystain_app.gateway.pyramids import Pyramid
from polystain_models.errors import PolystainError
from polystain_service.store.folder import FolderStorage

PROVENANCE = {"model": "small", "version": "1", "sha256": "0" * 64, "kind": "stain"}


class CountingStorage(FolderStorage):
    reads = read_bytes = 0

    def read(self, key, start=0, stop=None):
        data = b"".join(super().read(key, start, stop))
        self.reads += 1
        self.read_bytes += len(data)
        return iter([data])


def store(folder, pixels, format, name="VIRTUAL-A"):
    """The arguments of a Pyramid, but its name."""
    height, width, bands = pixels.shape
    layer = Layer(name=name, size=Size(width, height), mpp=1, background=(0,) * bands, lossless=bands == 1)
    with PartWriter(folder / "part") as part:
        part.add(layer, layer.size.region, pixels)
    files = [
        FileReport(name=path.name, kind="stain", stain="A", bytes=path.stat().st_size, sha256="", mpp=1)
        for path in write_layer(layer, [folder / "part"], folder, format, PROVENANCE)
    ]
    return CountingStorage(folder), "", files


def stitched(pyramid, zoom, shape, format):
    """A level, as a Deep Zoom client puts it together."""
    rows, columns = (range(-(-side // 256)) for side in shape[:2])
    decode = imagecodecs.png_decode if format == "png" else imagecodecs.jpeg8_decode
    return np.atleast_3d(
        np.vstack(
            [np.hstack([decode(deepzoom.tile(pyramid, zoom, x, y, format)) for x in columns]) for y in rows]
        )
    )


@settings(max_examples=12)
@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from(["tiff", "ome-tiff"]))
@example(512, 257, "ome-tiff")
def test_a_maps_tiles_hold_its_exact_values_at_every_level(width, height, format):
    expected = np.random.default_rng(0).integers(0, 256, (height, width, 1), np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        pyramid = Pyramid(*store(Path(folder), expected, format), "A")
        assert f'Width="{width}" Height="{height}"' in deepzoom.descriptor(pyramid.layer)
        for zoom in range(int(np.ceil(np.log2(max(width, height)))), -1, -1):
            np.testing.assert_array_equal(stitched(pyramid, zoom, expected.shape, "png"), expected)
            last, expected = expected, pyramid.layer.halve(expected)
        assert last.shape == (1, 1, 1)


@pytest.mark.parametrize("format", ["tiff", "ome-tiff", "dicom"])
def test_a_stains_tiles_show_the_stain_in_every_format(tmp_path, format):
    y, x = np.mgrid[:601, :900]
    expected = np.dstack([x // 4, y // 3, (x + y) // 6]).astype(np.uint8)
    pyramid = Pyramid(*store(tmp_path, expected, format), "A")
    for zoom in (10, 9, 8, 7):
        assert np.abs(stitched(pyramid, zoom, expected.shape, "jpeg").astype(int) - expected).mean() < 1
        expected = pyramid.layer.halve(expected)


@pytest.mark.parametrize("format", ["tiff", "dicom"])
def test_a_tile_costs_one_read_of_its_own_bytes(tmp_path, format):
    noise = np.random.default_rng(0).integers(0, 256, (1536, 1536, 3), np.uint8)
    storage, prefix, files = store(tmp_path, noise, format)
    Pyramid(storage, prefix, files, "A")
    assert storage.read_bytes < files[0].bytes / 10
    storage.reads = storage.read_bytes = 0
    tile = deepzoom.tile(Pyramid(storage, prefix, files, "A"), 11, 3, 2, "jpeg")
    assert (storage.reads, storage.read_bytes) == (1, len(tile))


@pytest.mark.parametrize(
    "place", [(10, 0, 0, "jpeg"), (9, 2, 0, "jpeg"), (3, 0, 1, "jpeg"), (9, 0, 0, "png")]
)
def test_a_tile_outside_the_pyramid_is_not_found(tmp_path, place):
    pyramid = Pyramid(*store(tmp_path, np.ones((300, 300, 3), np.uint8), "tiff"), "A")
    with pytest.raises(PolystainError, match="not_found"):
        deepzoom.tile(pyramid, *place)


def test_he_means_the_scan_even_beside_a_stain_of_that_name(tmp_path):
    storage, _, virtual = store(tmp_path, np.ones((8, 8, 3), np.uint8), "tiff", "VIRTUAL-HE")
    _, _, scan = store(tmp_path, np.ones((9, 9, 3), np.uint8), "tiff", "INPUT-HE")
    assert Pyramid(storage, "", virtual + scan, "he").layer.size.width == 9
