"""Which reader a file gets, and that it gives the right pixels and µm/px."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import cv2
import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from polystain import PolystainError
from polystain.geometry import Region
from polystain.slides.open import array_slide, open_slide
from polystain.slides.view import View
from tests.data import DEMO_SLIDE, reference
from tests.slides import samples
from tests.slides.samples import difference, picture, read_all, tiff, tissue


def opaque(rgb):
    return np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)])


def planar(rgb):
    return np.moveaxis(rgb, 2, 0)


LOSSLESS = {
    "png": picture,
    "rgba png": lambda path, rgb: picture(path, opaque(rgb)),
    "16-bit png": lambda path, rgb: samples.holding(path, imagecodecs.png_encode(rgb * np.uint16(257))),
    "tiled": tiff,
    "tiled bigendian 16-bit": lambda path, rgb: tifffile.imwrite(
        path, rgb * np.uint16(257), byteorder=">", tile=(32, 48), compression="lzw", predictor=True
    ),
    "tiled rgba": lambda path, rgb: tiff(path, opaque(rgb), extrasamples=["unassalpha"]),
    "tiled planar": lambda path, rgb: tiff(path, planar(rgb), planarconfig="separate", compression="zlib"),
    "tiled jpeg 2000": lambda path, rgb: tiff(path, rgb, compression="jpeg2000"),
    "striped": lambda path, rgb: tiff(path, rgb, tile=None, rowsperstrip=7, compression="lzw"),
    "striped zstd": lambda path, rgb: tiff(path, rgb, tile=None, rowsperstrip=7, compression="zstd"),
    "striped 16-bit": lambda path, rgb: tiff(path, rgb * np.uint16(257), tile=None),
    "striped rgba": lambda path, rgb: tiff(path, opaque(rgb), tile=None, extrasamples=["unassalpha"]),
    "striped planar": lambda path, rgb: tiff(path, planar(rgb), tile=None, planarconfig="separate"),
}
LOSSY = {
    "palette png": lambda path, rgb: picture(path, rgb, mode="P"),
    "palette tiff": lambda path, rgb: picture(path, rgb, "TIFF", mode="P"),
    "progressive jpeg": lambda path, rgb: picture(
        path, rgb, "JPEG", quality=98, subsampling=0, progressive=True
    ),
    "striped jpeg": lambda path, rgb: picture(path, rgb, "TIFF", compression="jpeg", quality=98),
    "svs": samples.svs,
    "qupath": samples.qupath_ome_tiff,
}


@pytest.mark.parametrize("kind", [*LOSSLESS, *LOSSY])
def test_every_encoding_gives_the_same_picture(tmp_path, kind):
    path = tmp_path / "upload"
    (LOSSLESS | LOSSY)[kind](path, tissue())
    assert difference(read_all(path, 1.0).rgb, tissue()).mean() <= (0 if kind in LOSSLESS else 4)


@pytest.mark.parametrize("name", ["a.TIF", "a.svs", "Ωmega 病理 (2) [Q=1].png", "a.tif[0]"])
@pytest.mark.parametrize("write", [picture, tiff])
def test_the_name_does_not_choose_the_reader(tmp_path, name, write):
    assert (read_all(write(tmp_path / name, tissue()), 1.0).rgb == tissue()).all()


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_a_large_tiff_may_be_one_strip(tmp_path, compression):
    rgb = tissue(6000, 5000)
    with open_slide(
        tiff(tmp_path / "a", rgb, tile=None, rowsperstrip=5000, compression=compression)
    ) as slide:
        assert (slide.read_level(0, Region(5900, 4900, 100, 100)).rgb == rgb[4900:, 5900:]).all()


def test_an_overwritten_file_is_read_afresh(tmp_path):
    read_all(picture(tmp_path / "a.png", tissue()), 1.0)
    assert (read_all(picture(tmp_path / "a.png", 255 - tissue()), 1.0).rgb == 255 - tissue()).all()


@pytest.mark.parametrize("write", [picture, lambda path, rgba: tiff(path, rgba, extrasamples=["unassalpha"])])
def test_transparent_pixels_are_white(tmp_path, write):
    rgba = opaque(tissue())
    rgba[:100] = 0
    rgb = read_all(write(tmp_path / "a", rgba), 1.0).rgb
    assert (rgb[:100] == 255).all() and (rgb[100:] == tissue()[100:]).all()


def test_a_colour_profile_is_not_applied(tmp_path):
    profile = imagecodecs.cms_profile("adobergb")
    for path in (
        picture(tmp_path / "a", tissue(), icc_profile=profile),
        tiff(tmp_path / "b", tissue(), iccprofile=profile),
    ):
        assert (read_all(path, 1.0).rgb == tissue()).all()


@pytest.mark.parametrize("path", [DEMO_SLIDE, "formats/luna-1065626.svs", "atlas/slides/colon/HE.tif"])
def test_tiles_decoded_directly_match_openslide(path):
    path = path if path == DEMO_SLIDE else reference(path)
    with open_slide(path) as slide, openslide.OpenSlide(path) as peer:
        level = slide.levels[-1].size
        region = Region(0, 0, min(level.width, 1500), min(level.height, 1800))
        expected = np.asarray(peer.read_region((0, 0), peer.level_count - 1, (region.width, region.height)))
        assert len(slide.levels) == peer.level_count
        assert slide.info.mpp == pytest.approx(float(peer.properties["openslide.mpp-x"]))
        assert difference(slide.read_level(len(slide.levels) - 1, region).rgb, expected[..., :3]).mean() < 1


def test_aperio_jpeg_2000_in_ycbcr_matches_openslide(tmp_path):
    ycbcr = cv2.cvtColor(tissue(), cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
    arguments = {"codecformat": "j2k", "mct": False}
    path = samples.svs(tmp_path / "a", ycbcr, compression="jpeg2000", compressionargs=arguments)
    samples.retag(path, Compression=33003)
    expected = np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, (300, 260)))[..., :3]
    assert difference(expected, tissue()).max() <= 3
    assert difference(read_all(path).rgb, expected).max() <= 2


def imagej(path, rgb):
    tifffile.imwrite(path, rgb, imagej=True, resolution=(4, 4), metadata={"unit": "um"})


@pytest.mark.parametrize(
    ("write", "mpp", "source"),
    [
        (lambda path, rgb: samples.svs(path, rgb, 0.2521), 0.2521, "vendor"),
        (lambda path, rgb: samples.svs(path, rgb, "0,2521"), 0.2521, "vendor"),
        (lambda path, rgb: samples.qupath_ome_tiff(path, rgb, 0.2271), 0.2271, "ome-xml"),
        (lambda path, rgb: samples.qupath_ome_tiff(path, rgb, 500, "nm"), 0.5, "ome-xml"),
        (lambda path, rgb: tiff(path, rgb, 0.46), 0.46, "resolution-tag"),
        (lambda path, rgb: picture(path, rgb, "TIFF", dpi=(50_800, 50_800)), 0.5, "resolution-tag"),
        (lambda path, rgb: picture(path, rgb, dpi=(50_800, 50_800)), 0.5, "resolution-tag"),
        (imagej, 0.25, "resolution-tag"),
        (lambda path, rgb: picture(path, rgb, "JPEG"), None, None),
        (lambda path, rgb: picture(path, rgb, "JPEG", dpi=(600, 600)), None, None),
        (lambda path, rgb: picture(path, rgb, "TIFF", dpi=(72, 72)), None, None),
        (lambda path, rgb: tiff(path, rgb, 1000), None, None),
        (lambda path, rgb: tiff(path, rgb, None), None, None),
        (lambda path, rgb: samples.svs(path, rgb, 0), None, None),
    ],
)
def test_mpp_is_what_the_file_credibly_says(tmp_path, write, mpp, source):
    write(tmp_path / "a", tissue(64, 64))
    with open_slide(tmp_path / "a") as slide, open_slide(tmp_path / "a", 0.7) as overridden:
        assert (slide.info.mpp, slide.info.mpp_source) == (pytest.approx(mpp), source)
        assert (overridden.require_mpp(), overridden.info.mpp_source) == (0.7, "user")
        assert slide.info.require_mpp(0.7) == 0.7


def test_reduced_levels_are_found_and_thumbnails_are_not(tmp_path):
    rgb = tissue(601, 517)
    with tifffile.TiffWriter(tmp_path / "ome", ome=True) as writer:
        writer.write(rgb[:90, :90], metadata={"Name": "label"})
        writer.write(rgb, tile=(64, 64), subifds=1, metadata={"PhysicalSizeX": 0.3, "PhysicalSizeY": 0.3})
        writer.write(samples.reduced(rgb, 4), tile=(64, 64), subfiletype=1)
    for path in tmp_path / "ome", samples.svs(tmp_path / "svs", rgb, 0.3, factors=[4]):
        with open_slide(path) as slide:
            assert ([level.scale for level in slide.levels], slide.info.mpp) == ([1, 4], 0.3)


def test_a_hole_in_a_reduced_aperio_level_is_not_glass(tmp_path):
    path = samples.drop_tiles(samples.svs(tmp_path / "a", tissue(512, 512), 0.25, factors=[4]), [0], page=2)
    assert difference(read_all(path).rgb, samples.reduced(tissue(512, 512), 4)).mean() < 10


def test_mirax_is_read_from_its_bounds_with_holes_as_glass(tmp_path):
    expected = tissue(384, 384)
    index = samples.mirax(tmp_path / "case", expected, missing=[(1, 1)])
    expected[128:256, 128:256] = 255
    windows_zip = samples.zipped(tmp_path / "windows", index.parent, separator="\\")
    for path in (
        index,
        index.parent,
        index.with_suffix(""),
        samples.zipped(tmp_path / "z", index.parent),
        windows_zip,
    ):
        with open_slide(path) as slide:
            assert (slide.info.offset_x, slide.info.offset_y) == (5 * 128, 9 * 128)
        assert difference(read_all(path).rgb, expected).mean() < 3


def test_real_mirax_levels_lie_on_each_other():
    with open_slide(reference("formats/mirax")) as slide:
        info = slide.info
        assert (info.offset_x, info.offset_y, info.width, info.height) == (9153, 102664, 10439, 7641)
        fine, coarse = (View(slide, 0.3225 * factor) for factor in (8, 32))
        window = Region(60, 40, 160, 160)
        a, b = samples.reduced(fine.read(window.scaled(4)).rgb, 4), coarse.read(window).rgb
    shift, _ = cv2.phaseCorrelate(a[..., 0].astype(np.float32), b[..., 0].astype(np.float32))
    assert np.abs(shift).max() < 0.5


def test_what_archivers_and_scanners_add_is_passed_over(tmp_path):
    slide = tiff(tmp_path / "slide", tissue()).read_bytes()
    preview = picture(tmp_path / "preview", tissue(20, 20)).read_bytes()
    members = {"a/s.tif": slide, "a/preview.png": preview, "a/notes.txt": "x", "__MACOSX/a/._s.tif": slide}
    assert (read_all(samples.archive(tmp_path / "z", members)).rgb == tissue()).all()


def test_a_dicom_upload_does_not_reach_for_its_neighbours(tmp_path):
    paths = samples.dicom(tmp_path, tissue(), 0.5)
    with open_slide(paths[1]) as named, open_slide(tmp_path) as folder:
        assert named.info.width == folder.info.width == 300
    with open_slide(paths[1].rename(tmp_path / "upload")) as upload:
        assert (upload.info.width, upload.info.mpp) == (150, 1.0)


def test_a_zip_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    read_all(samples.archive(tmp_path / "good", {"s": tiff(tmp_path / "s", tissue()).read_bytes()}))
    with pytest.raises(PolystainError):
        open_slide(samples.archive(tmp_path / "bad", {"notes.txt": "x"}))
    assert not list((tmp_path / tempfile.gettempdir()).iterdir())


@pytest.mark.parametrize("vendor", ["aperio", "aperio cut short", "mirax"])
def test_one_damaged_tile_spoils_only_itself(tmp_path, vendor):
    rgb = tissue(384, 384)
    if vendor == "mirax":
        path = samples.mirax(tmp_path, rgb)
        samples.zero(tmp_path / "scan" / "Data0000.dat", 0)
    else:
        path = samples.svs(tmp_path / "a", rgb, tile=(128, 128))
        offset, count = samples.tile_spans(path)[0]
        samples.zero(path, *((offset, 16) if vendor == "aperio" else (offset + count - 900, 900)))
    with open_slide(path) as slide, ThreadPoolExecutor(4) as pool:
        view = View(slide, 1.0)
        list(pool.map(view.read, view.size.region.split(128)))
        pixels = view.read(view.size.region)
        shrunk = View(slide, 2.3).read(Region(0, 0, 160, 160)).damaged
    assert pixels.damaged[:128, :128].all() and pixels.damaged.sum() == 128 * 128
    assert difference(pixels.rgb, rgb)[~pixels.damaged].mean() < 3
    assert shrunk[:56, :56].all() and not shrunk[62:].any() and not shrunk[:, 62:].any()


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder, rgb = tmp_path_factory.mktemp("originals"), tissue(130, 70)
    for kind, write in (LOSSLESS | LOSSY).items():
        write(folder / kind, rgb)
    samples.dicom(folder, rgb)
    samples.archive(folder / "zip", {"a/slide.svs": (folder / "svs").read_bytes()})
    return sorted(folder.iterdir())


@settings(max_examples=300)
@given(data=st.data())
def test_a_damaged_header_gives_pixels_or_a_refusal(originals, data):
    original = data.draw(st.sampled_from(originals))
    content = bytearray(original.read_bytes())
    for place, value in data.draw(
        st.lists(st.tuples(st.integers(-150, 400), st.integers(0, 255)), max_size=6)
    ):
        content[place] = value
    try:
        with open_slide(samples.holding(original.with_name("changed"), content), 1.0) as slide:
            assert View(slide, 1.0).read(Region(0, 0, 140, 80)).rgb.shape == (80, 140, 3)
    except PolystainError as error:
        assert error.code in ("slide_corrupt", "unsupported_format", "slide_too_large", "not_brightfield")


@pytest.mark.parametrize("share", [0.001, 0.3, 0.9, 0.99])
def test_a_cut_off_file_of_any_kind_is_refused(originals, tmp_path, share):
    for original in (*originals, DEMO_SLIDE):
        content = original.read_bytes()
        with pytest.raises(PolystainError, match=r"slide_corrupt|unsupported_format"):
            read_all(samples.cut_off(samples.holding(tmp_path / "cut", content), share), 1.0)


@pytest.mark.parametrize("name", ["test3-TRITC 2 (560).ndpi", "OS-2-ndpi.ome.tif", "luna-1065626.svs"])
def test_a_real_file_that_is_cut_off_is_refused(tmp_path, name):
    path = samples.holding(tmp_path / "cut", reference(f"formats/{name}").read_bytes())
    with pytest.raises(PolystainError, match="slide_corrupt"):
        open_slide(samples.cut_off(path))


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 4), (3, 8, 8), (0, 8, 3)])
def test_an_array_of_another_shape_is_refused(shape):
    with pytest.raises(PolystainError, match="invalid_field"):
        array_slide(np.zeros(shape, np.uint8), 1.0)


@pytest.mark.parametrize(("dtype", "mpp"), [(float, 1.0), (np.uint8, float("nan")), (np.uint8, -1)])
def test_an_array_of_floats_or_without_a_size_is_refused(dtype, mpp):
    with pytest.raises(PolystainError, match="invalid_field"):
        array_slide(np.zeros((8, 8, 3), dtype), mpp)


def test_the_gateways_modules_load_no_slide_library():
    code = "import sys, polystain.slides.probe; sys.exit(bool({'numpy', 'openslide', 'pyvips'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
