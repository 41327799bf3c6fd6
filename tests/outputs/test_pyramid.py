"""Files assembled from parts, judged by readers that share no code with the writer."""

import json
import re
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import pyvips
import tifffile
import xmlschema
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.encaps import get_frame

from polystain import PolystainError, Stainer
from polystain.geometry import Region, Size
from polystain.outputs import dicom, pyramid, tiff
from polystain.outputs.layers import Layer
from polystain.outputs.parts import PartWriter, read_note
from polystain.outputs.provenance import NOTICE, read_provenance
from polystain.outputs.pyramid import check_format, overview, write_layer
from polystain.outputs.regions import Outline, write_geojson
from polystain.positive import brown
from tests.data import DEMO_SLIDE
from tests.slides import samples
from tests.slides.samples import GLASS, difference

PROVENANCE = {"model": 'a<&>"µ', "version": "1", "sha256": "ab" * 32, "stain": "PAS", "study": "7" * 32}
STAIN = Layer(name="VIRTUAL-PAS", size=Size(1110, 1484), mpp=0.4661, background=GLASS, lossless=False)


def write_parts(folder, layer, pixels, side):
    paths = []
    for index, region in enumerate(layer.size.region.split(side)):
        if (pixels[region.slices] != layer.background).any():
            paths.append(folder / f"part-{index}")
            with PartWriter(paths[-1]) as writer:
                writer.add(layer, region, pixels[region.slices])
    return paths


def psnr(a, b):
    return 10 * np.log10(255**2 / (np.mean(difference(a, b) ** 2) + 1e-9))


def coded(pixels):
    """As its tiles' streams hold it, so that any loss or shift of colour by a container shows."""
    result = pixels.copy()
    for tile in Region(0, 0, *pixels.shape[1::-1]).split(256):
        result[tile.slices] = STAIN.decode(STAIN.encode(pixels[tile.slices]))[: tile.height, : tile.width]
    return result


@pytest.fixture(scope="module")
def stain():
    pixels = samples.skin()
    pixels[1024:, 1024:] = pixels[:512, :256] = GLASS
    return pixels


@pytest.fixture(scope="module")
def parts(tmp_path_factory, stain):
    return write_parts(tmp_path_factory.mktemp("parts"), STAIN, stain, 1024)


@settings(max_examples=25)
@given(
    width=st.integers(1, 1300) | st.sampled_from([256, 257, 1024, 1025]),
    height=st.integers(1, 700),
    side=st.sampled_from([64, 128, 256, 1024]),
    bands=st.sampled_from([1, 3]),
    format=st.sampled_from(["tiff", "ome-tiff"]),
)
def test_every_level_equals_halving_the_whole_image(tmp_path_factory, width, height, side, bands, format):
    folder = tmp_path_factory.mktemp("levels")
    layer = Layer(name="a", size=Size(width, height), mpp=16, background=(0,) * bands, lossless=True)
    pixels = samples.tissue(width, height)[..., :bands].copy()
    pixels[height // 3 :, : width // 2] = 0
    (path,) = write_layer(layer, iter(write_parts(folder, layer, pixels, side)), folder, format, {})
    with tifffile.TiffFile(path) as file:
        # Not by tifffile's series, which takes a page for a level only if both its sides have shrunk.
        for level in (each.aspage() for each in (*file.pages, *(file.pages.first.pages or ()))):
            assert (level.imagelength, level.imagewidth) == pixels.shape[:2]
            assert (level.asarray().reshape(pixels.shape) == pixels).all()
            pixels = layer.halve(pixels)
    assert max(pixels.shape) <= 128


def test_coarser_maps_keep_glass_and_not_stained_apart_from_values():
    layer = Layer(name="a", size=Size(12, 2), mpp=16, background=(0,), lossless=True)
    cells = np.uint8(
        [[0, 0, 0, 200, 1, 0, 1, 1, 1, 250, 255, 255], [0, 0, 0, 0, 0, 0, 1, 90, 240, 0, 255, 255]]
    )
    assert layer.halve(cells[..., None]).ravel().tolist() == [0, 200, 1, 1, 245, 255]


@pytest.mark.parametrize("format", ["tiff", "dicom"])
def test_openslide_sees_every_level_with_its_colours_and_mpp(tmp_path, parts, stain, format):
    paths = write_layer(STAIN, parts, tmp_path, format, PROVENANCE)
    assert sorted(tmp_path.iterdir()) == paths
    with openslide.OpenSlide(paths[0]) as slide:
        assert slide.level_dimensions == ((1110, 1484), (555, 742), (278, 371), (139, 186))
        assert [float(slide.properties[f"openslide.mpp-{axis}"]) for axis in "xy"] == pytest.approx(
            [0.4661] * 2
        )
        text = slide.properties["tiff.ImageDescription" if format == "tiff" else "dicom.ImageComments"]
        assert text.startswith(NOTICE) and read_provenance(text) == PROVENANCE
        for level, size in enumerate(slide.level_dimensions):
            assert psnr(np.asarray(slide.read_region((0, 0), level, size))[..., :3], coded(stain)) > 45
            stain = STAIN.halve(stain)


@pytest.mark.parametrize("format", ["tiff", "ome-tiff"])
def test_three_readers_give_the_same_colours(tmp_path, parts, stain, format):
    (path,) = write_layer(STAIN, parts, tmp_path, format, PROVENANCE)
    first = tifffile.imread(path)
    assert psnr(first, coded(stain)) > 45
    assert (pyvips.Image.tiffload(str(path), fail_on="warning").numpy() == first).all()
    assert (
        np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, (1110, 1484)))[..., :3] == first
    ).all()


def test_glass_is_one_tile_and_every_tile_stands_alone(tmp_path, parts):
    (path,) = write_layer(STAIN, parts, tmp_path, "tiff", {})
    spans, data = samples.tile_spans(path), path.read_bytes()
    assert spans[0] == spans[5] == spans[-1]
    assert {imagecodecs.jpeg8_decode(data[at : at + n]).shape for at, n in spans} == {(256, 256, 3)}


def test_ome_tiff_meets_the_schema(tmp_path, parts):
    (path,) = write_layer(STAIN, parts, tmp_path, "ome-tiff", PROVENANCE)
    schema = distribution("ome-types").locate_file("ome_types/ome-2016-06.xsd")
    with tifffile.TiffFile(path) as file:
        xmlschema.XMLSchema(str(schema), allow="local").validate(file.ome_metadata)
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeYUnit"]) == (0.4661, "µm")
        assert (path.name, len(file.pages), len(file.series[0].levels)) == ("VIRTUAL-PAS.ome.tif", 1, 4)
        assert read_provenance(file.ome_metadata) == PROVENANCE
        # Bio-Formats misreads character references, and YCbCr that is not subsampled.
        assert "&#" not in file.ome_metadata and file.pages.first.subsampling == (2, 2)


def test_dicom_is_marked_synthetic_and_holds_the_tiffs_own_tiles(tmp_path, parts):
    (path,) = write_layer(STAIN, parts, tmp_path, "tiff", PROVENANCE)
    pas = [pydicom.dcmread(each) for each in write_layer(STAIN, parts, tmp_path, "dicom", PROVENANCE)]
    other = STAIN.model_copy(update={"name": "VIRTUAL-Giemsa"})
    giemsa = [pydicom.dcmread(each) for each in write_layer(other, [], tmp_path, "dicom", PROVENANCE)]
    for keyword, count in ("StudyInstanceUID", 1), ("SeriesInstanceUID", 2), ("SOPInstanceUID", 8):
        assert len({each[keyword].value for each in pas + giemsa}) == count
    for each in pas:
        assert (each.SyntheticData, each.ImageType[0], each.PatientName) == ("YES", "DERIVED", "")
        assert each.SeriesDescription.startswith("VIRTUAL-PAS")
    data = path.read_bytes()
    for index, (offset, count) in enumerate(samples.tile_spans(path)):
        assert get_frame(pas[0].PixelData, index).rstrip(b"\0") == data[offset : offset + count]


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
def test_the_dicom_validator_finds_no_error(tmp_path, parts):
    for path in write_layer(STAIN, parts, tmp_path, "dicom", PROVENANCE):
        findings = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
        assert "VLWholeSlideMicroscopyImage" in findings
        # Builds from before Synthetic Data (0008,001C) entered the standard don't know its tag.
        too_new = r"not a recognized standard attribute - \(0x0008,0x001c\)"
        assert not [
            line for line in findings.splitlines() if "Error" in line and not re.search(too_new, line)
        ]


def test_dicom_without_its_extra_is_refused_up_front(monkeypatch):
    monkeypatch.setattr(pyramid, "find_spec", lambda name: None)
    check_format("tiff")
    with pytest.raises(PolystainError, match=r"polystain\[dicom\]"):
        check_format("dicom")


def test_offsets_past_4_gb_are_valid(tmp_path, parts, stain, monkeypatch):
    store_tiles = tiff.store_tiles

    def after_a_hole(layer, part_files, file):
        file.seek(5 << 30)
        return store_tiles(layer, part_files, file)

    monkeypatch.setattr(tiff, "store_tiles", after_a_hole)
    (path,) = write_layer(STAIN, parts, tmp_path, "tiff", {})
    assert (
        psnr(
            np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, (1110, 1484)))[..., :3], coded(stain)
        )
        > 45
    )
    path.unlink()


def test_dicom_past_the_basic_offset_table_has_an_extended_one(tmp_path, parts, stain, monkeypatch):
    monkeypatch.setattr(dicom, "BASIC_TABLE_REACH_BYTES", 1000)
    finest = write_layer(STAIN, parts, tmp_path, "dicom", {})[0]
    assert len(pydicom.dcmread(finest).ExtendedOffsetTable) == 8 * 30
    assert psnr(samples.read_all(finest, at=STAIN.mpp).rgb, coded(stain)) > 45


def test_ten_gigapixels_of_glass_cost_only_their_tables(tmp_path, stain):
    layer = STAIN.model_copy(update={"size": Size(100_000, 100_000)})
    with PartWriter(tmp_path / "part") as writer:
        writer.add(layer, Region(97_280, 51_200, 1024, 1024), stain[:1024, :1024])
    (path,) = write_layer(layer, [tmp_path / "part"], tmp_path, "tiff", {})
    assert path.stat().st_size < 4e6
    found = np.asarray(openslide.OpenSlide(path).read_region((97_280, 51_200), 0, (1024, 1024)))[..., :3]
    assert psnr(found, coded(stain[:1024, :1024])) > 45


def test_an_overview_is_the_whole_layer_in_small(parts, stain):
    assert difference(overview(STAIN, parts, 742), coded(STAIN.halve(stain))).mean() < 0.1
    assert overview(STAIN, parts, 100).shape == (100, 75, 3)
    assert overview(STAIN, parts, 5000).shape == stain.shape


def test_a_part_appears_whole_or_not_at_all(tmp_path):
    with pytest.raises(ValueError, match="do not fill"), PartWriter(tmp_path / "a") as writer:
        writer.add(STAIN, Region(0, 0, 1024, 1024), samples.tissue())
    assert not list(tmp_path.iterdir())
    with PartWriter(tmp_path / "a") as writer:
        writer.note(b"figures")
    assert read_note(tmp_path / "a") == b"figures"


@pytest.mark.parametrize("format", ["tiff", "dicom"])
def test_a_damaged_part_is_noticed_and_leaves_no_file(tmp_path, parts, format):
    damaged = samples.zero(Path(shutil.copy(parts[0], tmp_path)), 20_000)
    with pytest.raises(PolystainError, match="run the job again"):
        write_layer(STAIN, [damaged], tmp_path, format, {})
    assert list(tmp_path.iterdir()) == [damaged]


def test_doubtful_regions_are_closed_rings_with_a_class_and_a_confidence(tmp_path):
    ring = np.array([(10, 20), (40, 20), (40, 60), (10, 60)], float)
    write_geojson(tmp_path / "a", [Outline("Doubtful", "PAS", "ok", [ring], {"confidence": 0.25})])
    (feature,) = json.loads((tmp_path / "a").read_text())["features"]
    assert feature["geometry"]["coordinates"] == [[[10, 20], [40, 20], [40, 60], [10, 60], [10, 20]]]
    assert feature["properties"]["classification"]["name"] == "Doubtful virtual PAS"
    assert feature["properties"]["measurements"] == {"confidence": 0.25}


@pytest.mark.parametrize("format", ["tiff", "ome-tiff"])
def test_only_a_file_past_4_gb_is_bigtiff_and_it_holds_the_same(tmp_path, parts, format, monkeypatch):
    found = []
    for limit_bytes in (tiff.CLASSIC_BYTES, 0):
        monkeypatch.setattr(tiff, "CLASSIC_BYTES", limit_bytes)
        with tifffile.TiffFile(*write_layer(STAIN, parts, tmp_path, format, PROVENANCE)) as file:
            found.append((file.is_bigtiff, [level.asarray().tobytes() for level in file.series[0].levels]))
    assert [big for big, _ in found] == [False, True]
    assert found[0][1] == found[1][1] and len(found[0][1]) == STAIN.level_count


def test_a_stains_file_is_small_and_keeps_its_detail_and_its_positive_area(tmp_path, skin):
    report = Stainer().stain(DEMO_SLIDE, ["panCK"], tmp_path)
    exact = Stainer().stain_array(skin, ["panCK"], mpp=1.0)["panCK"]
    path = tmp_path / "VIRTUAL-panCK.tif"
    stored, tissue = tifffile.imread(path), exact.min(2) < 235
    assert path.stat().st_size < 0.6e6 * report.qc.tissue_mm2
    assert psnr(*(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY)[tissue] for each in (stored, exact))) > 36
    assert abs(stored[tissue].mean(0) - exact[tissue].mean(0)).max() < 1
    assert brown(stored).sum() == pytest.approx(brown(exact).sum(), rel=0.05)
