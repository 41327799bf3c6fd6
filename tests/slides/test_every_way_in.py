"""Inputs that break slide tools, each through the library, the command line and HTTP.

Unless a test names `atlas`, the model is untrained and refuses nothing, so the verdicts are the reader's.
"""

import json
import re
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile

from polystain import PolystainError, Stainer
from polystain.maps import NOT_STAINED_RGB
from polystain.outputs.provenance import read_provenance
from polystain.positive import brown, stained_places
from polystain.slides.fingerprint import fingerprint
from polystain_app.cli.main import main
from polystain_models.weights import untrained_bundle
from tests.data import DEMO_SLIDE, reference
from tests.service.harness import Service
from tests.slides import samples
from tests.slides.samples import difference, holding, picture, svs, tiff, tissue

STAIN, CONFIDENCE = "stain", "confidence"


@dataclass
class Result:
    folder: Path

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    def path(self, kind):
        return next(
            self.folder / f["name"] for f in self.report["files"] if (f["kind"], f["stain"]) == (kind, "A")
        )

    def pixels(self, kind):
        return tifffile.imread(self.path(kind))


@pytest.fixture
def library(small_bundle):
    def run(path, out, fields):
        Stainer(fields.pop("model", small_bundle)).stain(path, [fields.pop("stains", "A")], out, **fields)

    return run


@pytest.fixture
def command(small_bundle, monkeypatch, capfd):
    def run(path, out, fields):
        options = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in ({"model": small_bundle, "stains": "A"} | fields).items()
        ]
        monkeypatch.setattr(sys, "argv", ["polystain", "run", str(path), f"-o{out}", *options])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        if ended.value.code:
            (line,) = capfd.readouterr().err.splitlines()
            raise PolystainError(*line.removeprefix("error: ").split(": ", 1))

    return run


@pytest.fixture(scope="module")
def http(tmp_path_factory, small_bundle):
    def run(path, out, fields):
        upload = samples.zipped(out.with_name("upload"), path) if path.is_dir() else path
        reply = service.post(upload, name=f"Jane Roe {path.name}", **fields)
        assert reply.status_code < 500, reply.text
        job = service.finished(reply.json()) if reply.status_code == 202 else {"error": reply.json()}
        assert "Roe" not in service.log.read_text()
        if job["error"]:
            raise PolystainError(job["error"]["code"], job["error"]["detail"])
        out.mkdir()
        (out / "report.json").write_text(json.dumps(job["report"]))
        for file in job["files"]:
            (out / file["name"]).write_bytes(service.http.get(file["url"]).raise_for_status().content)

    with Service(tmp_path_factory.mktemp("service"), small_bundle.parent) as service:
        yield run


@pytest.fixture(
    params=["library", *(pytest.param(way, marks=pytest.mark.slow) for way in ("command", "http"))]
)
def stain(request, tmp_path_factory):
    way = request.getfixturevalue(request.param)

    def run(path, **fields):
        out = tmp_path_factory.mktemp("results") / "out"
        try:
            way(path, out, fields)
        except PolystainError as error:
            assert not list(out.glob("VIRTUAL-*.tif")) and "Roe" not in error.detail
            assert error.code == "qc_rejected" or not out.exists()  # that one leaves its report and QC map
            raise
        return Result(out)

    run.over_http = request.param == "http"
    return run


def lone_mrxs(path):
    return picture(path.with_suffix(".mrxs"), tissue(), "JPEG")


def lying_tiff(path):
    return samples.retag(
        tiff(path, tissue(64, 64), compression="jpeg"), ImageWidth=90_000, ImageLength=90_000
    )


def two_slides(path):
    return samples.archive(path, dict.fromkeys(["a.tif", "b.tif"], tiff(path, tissue()).read_bytes()))


def two_series(path):
    """In a ZIP, since as a folder the command would take them for a cohort."""
    for name in "ab":
        samples.dicom(path.with_name("folder"), tissue(), name=name)
    return samples.zipped(path, path.with_name("folder"))


def mirax_leading_outside(path):
    samples.mirax(path, tissue(128, 128))
    settings = path / "scan" / "Slidedat.ini"
    settings.write_text(settings.read_text().replace("=Data0000", "=../scan/Data0000"))
    return path


def mirax_without_data(path):
    samples.mirax(path, tissue(128, 128))
    (path / "scan" / "Index.dat").unlink()
    return path


def planar(rgb):
    return np.ascontiguousarray(np.moveaxis(rgb, -1, 0))


def pickled_zarr(path):
    header = samples.ome_zarr(path, tissue()[None]) / "0" / ".zarray"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"compressor": {"id": "pickle"}}))
    return path


REFUSED = {
    "no mpp": (lambda path: picture(path, tissue(), "JPEG"), "mpp_missing.*--mpp"),
    "72 dpi": (lambda path: tiff(path, tissue(), 352.78), "mpp_missing"),
    "libvips' default": (lambda path: tiff(path, tissue(), 1000), "mpp_missing"),
    "an overview": (lambda path: samples.dicom(path, tissue(), 29)[0], "mpp_out_of_range"),
    "no tile whole": (lambda path: samples.damage_tiles(svs(path, tissue())), "slide_corrupt"),
    "many tiles damaged": (lambda path: samples.damage_tiles(svs(path, tissue()), range(8)), "slide_corrupt"),
    "cut off": (lambda path: samples.cut_off(svs(path, tissue())), "slide_corrupt"),
    "empty": (lambda path: holding(path, b""), "slide_corrupt"),
    "a pdf": (lambda path: picture(path, tissue(), "PDF"), "unsupported_format"),
    "unknown codec": (
        lambda path: samples.retag(tiff(path, tissue()), Compression=52479),
        "unsupported_format",
    ),
    "fluorescence": (lambda path: tiff(path, (255 - tissue()) * np.uint8([1, 0, 0])), "not_brightfield"),
    "fluorescence by its word": (
        lambda path: samples.mirax(path, tissue(), kind="FLUORESCENCE").parent,
        "not_brightfield",
    ),
    "16-bit grey": (
        lambda path: tiff(path, tissue()[..., 0] * np.uint16(257), photometric="minisblack", tile=None),
        "not_brightfield",
    ),
    "glass": (lambda path: tiff(path, samples.glass()), "no_tissue"),
    "a lone .mrxs": (lone_mrxs, "unsupported_format.*folder of the same name"),
    "mirax without its index": (mirax_without_data, "slide_corrupt|unsupported_format"),
    "mirax leading outside": (mirax_leading_outside, "unsupported_format.*outside"),
    "two slides": (two_slides, "unsupported_format.*more than one"),
    "two series": (two_series, "unsupported_format.*more than one"),
    "a huge png in a tiny file": (samples.huge_png, "slide_too_large"),
    "a huge tiff in a tiny file": (lying_tiff, "slide_too_large"),
    "a zip that inflates": (samples.zip_bomb, "slide_too_large"),
    "a zip that names ../": (
        lambda path: samples.archive(path, {"../a.tif": "x"}),
        "unsupported_format.*outside",
    ),
    "three fluorescence channels": (
        lambda path: samples.ome(path, (np.moveaxis(255 - tissue(), 2, 0) // 6, "CYX")),
        "not_brightfield",
    ),
    "bright fluorescence, by its names": (
        lambda path: samples.ome(
            path, (planar(tissue()), "CYX", {"Channel": {"Name": ["DAPI", "FITC", "Cy5"]}})
        ),
        "not_brightfield",
    ),
    "dicom in several planes": (
        lambda path: samples.changed_dicom(path, tissue(), TotalPixelMatrixFocalPlanes=3),
        "unsupported_format.*focal planes",
    ),
    "dicom in YBR_FULL": (
        lambda path: samples.changed_dicom(path, tissue(), PhotometricInterpretation="YBR_FULL"),
        "unsupported_format.*YBR_FULL.*convert",
    ),
    **{
        f"dicom in {name}": (
            lambda path, uid=uid: samples.changed_dicom(path, tissue(), f"1.2.840.10008.1.2.4.{uid}"),
            f"unsupported_format.*{name}.*convert",
        )
        for name, uid in (("JPEG-LS", 80), ("HTJ2K", 201))
    },
    "a zarr that would unpickle": (pickled_zarr, "unsupported_format.*compression"),
    "a zip cut off": (lambda path: samples.cut_off(two_slides(path)), "slide_corrupt"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_bad_input_is_refused_with_its_cause(stain, tmp_path, kind):
    build, refusal = REFUSED[kind]
    with pytest.raises(PolystainError, match=f"^({refusal})"):
        stain(build(tmp_path / "Jane Roe"))


def test_every_container_gives_the_same_stain(stain, tmp_path):
    rgb = tissue(256, 256)
    expected = stain(picture(tmp_path / "a.png", rgb), mpp=1.0).pixels(STAIN)
    doubled = rgb.repeat(2, axis=0)
    for path in (
        tiff(tmp_path / "b.TIF", np.moveaxis(rgb, 2, 0) * np.uint16(257), tile=None, planarconfig="separate"),
        tiff(tmp_path / "no extension", rgb, iccprofile=imagecodecs.cms_profile("adobergb")),
        svs(tmp_path / "40x.svs", np.pad(rgb.repeat(4, 0).repeat(4, 1), ((0, 1), (0, 0), (0, 0))), 0.25, [4]),
        tiff(tmp_path / "unequal.tif", doubled, 1.0, 0.5),
        samples.qupath_ome_tiff(tmp_path / "c.ome.tif", rgb),
        samples.dicom(tmp_path / "dicom", rgb)[0].parent,
        samples.mirax(tmp_path / "mirax", rgb).parent,
    ):
        result = stain(path)
        assert difference(result.pixels(STAIN), expected).mean() < 2, path.name
        assert result.report["slide"]["colour"] == "as-scanned"
        assert tifffile.TiffFile(result.path(STAIN)).pages.first.iccprofile is None
    assert (result.report["slide"]["offset_x"], result.report["slide"]["offset_y"]) == (640, 1152)


def imagej(path, pixels, axes):
    tifffile.imwrite(path, pixels, imagej=True, resolution=(1, 1), metadata={"axes": axes, "unit": "um"})
    return path


def planes(rgb):
    return np.stack(
        [cv2.GaussianBlur(rgb, (0, 0), 3), cv2.GaussianBlur(rgb, (0, 0), 1), rgb, cv2.blur(rgb, (5, 5))]
    )


def with_label_and_overview(path, rgb):
    label, overview = (
        (tissue(300, 200), "YXS"),
        (tissue(64, 100), "YXS", {"PhysicalSizeX": 20, "PhysicalSizeY": 20}),
    )
    return samples.ome(path, label, (rgb, "YXS"), overview, names=["label image", "scan", "Image2"])


LAYOUTS = {
    "separate channels": lambda path, rgb: samples.ome(path, (planar(rgb), "CYX")),
    "blue first": lambda path, rgb: samples.ome(
        path, (planar(rgb)[::-1], "CYX", {"Channel": {"Name": ["Blue", "Green", "Red"]}})
    ),
    "an ImageJ composite": lambda path, rgb: imagej(path, planar(rgb), "CYX"),
    "focal planes": lambda path, rgb: samples.ome(path, (planes(rgb), "ZYXS")),
    "focal planes of channels": lambda path, rgb: samples.ome(path, (planar(planes(rgb)), "CZYX")),
    "focal planes in ImageJ": lambda path, rgb: imagej(path, np.moveaxis(planes(rgb), -1, 1), "ZCYX"),
    "12 bits": lambda path, rgb: tiff(path, rgb * np.uint16(16), tile=None),
    "14 bits": lambda path, rgb: tiff(path, rgb * np.uint16(64)),
    "12-bit channels": lambda path, rgb: samples.ome(path, (planar(rgb) * np.uint16(16), "CYX")),
    "a label and an overview": with_label_and_overview,
    "OME-Zarr 0.4": lambda path, rgb: samples.ome_zarr(path, rgb[None]),
    "OME-Zarr 0.5 with focal planes": lambda path, rgb: samples.ome_zarr(path, planes(rgb), version=3),
    "a ZIP of OME-Zarr": lambda path, rgb: samples.zipped(
        path, samples.ome_zarr(path.with_name("a.zarr"), rgb[None])
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_plain_files_result(stain, tmp_path, layout):
    rgb = tissue(256, 224)
    result, plain = stain(LAYOUTS[layout](tmp_path / "Jane Roe", rgb)), stain(tiff(tmp_path / "plain", rgb))
    assert (result.pixels(STAIN) == plain.pixels(STAIN)).all()
    assert result.report["slide"]["focal_plane"] == (3 if "focal" in layout else None)


def two_pages(path, first, second):
    for rgb in (first, second):
        tifffile.imwrite(
            path, rgb, append=True, metadata=None, resolution=(1e4, 1e4), resolutionunit="CENTIMETER"
        )
    return path


@pytest.mark.parametrize(
    "build",
    [
        lambda path, *both: samples.ome(
            path, *((each, "YXS") for each in both), names=["Jane Roe", "John Roe"]
        ),
        lambda path, *both: samples.ome_zarr(path, *(each[None] for each in both)),
        two_pages,
    ],
    ids=["OME-TIFF", "OME-Zarr", "pages"],
)
def test_no_scene_is_dropped_or_chosen_unasked(stain, tmp_path, build):
    scenes = tissue(200, 128), tissue(256, 224)[::-1].copy()
    path = build(tmp_path / "a", *scenes)
    with pytest.raises(PolystainError, match=r"^scene_ambiguous.*1: 200 × 128 px; 2: 256 × 224 px"):
        stain(path)
    with pytest.raises(PolystainError, match=r"^invalid_field.*no scene 3"):
        stain(path, scene=3)
    for number, rgb in enumerate(scenes, 1):
        result = stain(path, scene=number)
        assert (result.pixels(STAIN) == stain(tiff(tmp_path / "plain", rgb)).pixels(STAIN)).all()
        assert result.report["slide"]["scene"] == result.report["options"]["scene"] == number


def test_the_report_and_each_file_say_what_made_them_and_from_which_slide(stain, tmp_path):
    path = tiff(tmp_path / "a", cv2.GaussianBlur(tissue(), (0, 0), 3))
    result = stain(path, qc="warn", model="atlas", stains="panck")
    report = result.report
    assert report["software"] == {"name": "polystain", "version": version("polystain")}
    assert abs(datetime.fromisoformat(report["created_at"]) - datetime.now(UTC)).total_seconds() < 120
    assert (report["options"]["stains"], report["options"]["qc"]) == (["panCK"], "warn")
    assert report["slide"]["fingerprint"] == fingerprint(path) != fingerprint(tiff(tmp_path / "b", tissue()))
    with tifffile.TiffFile(result.folder / "VIRTUAL-panCK.tif") as file:
        assert not file.is_bigtiff
        facts = read_provenance(file.pages.first.description)
    assert (facts["verdict"], facts["qc"], facts["slide"]) == ("unfamiliar", "fail", fingerprint(path))


def test_the_positive_area_is_the_same_in_the_picture_the_mask_the_outlines_and_the_report(stain):
    result = stain(DEMO_SLIDE, **ATLAS, region="600,400,1400,2400")
    (report,), folder = result.report["stains"], result.folder
    mask = tifffile.imread(folder / "VIRTUAL-panCK-positive.tif") > 0
    assert report["positive_mm2"] == pytest.approx(mask.sum() * 16e-6, rel=0.01)
    assert report["positive_fraction"] == pytest.approx(
        report["positive_mm2"] / result.report["qc"]["tissue_mm2"], rel=0.01
    )
    stained = stained_places(brown(tifffile.imread(folder / "VIRTUAL-panCK.tif")))[2::4, 2::4]
    features = json.loads((folder / "VIRTUAL-panCK-positive.geojson").read_text())["features"]
    assert {each["properties"]["classification"]["name"] for each in features} == {"Positive virtual panCK"}
    drawn = np.zeros((2967, 2220), np.uint8)
    for feature in features:
        cv2.fillPoly(
            drawn, [np.rint(ring).astype(np.int32) for ring in feature["geometry"]["coordinates"]], 1
        )
    outlined = cv2.resize(drawn[400:2800, 600:2000], mask.shape[::-1], interpolation=cv2.INTER_AREA) > 0
    for other in (stained, outlined):
        common = mask[: len(other), : other.shape[1]]
        assert 2 * (common & other).sum() / (common.sum() + other.sum()) > 0.93
    assert len(json.loads((folder / "VIRTUAL-doubtful.geojson").read_text())["features"]) <= 20


def test_a_stain_may_have_any_usual_name(stain, tmp_path, small_bundle):
    names = {"AE1/AE3": "AE1_AE3", "α-SMA": "alpha-SMA", "May-Grünwald": "May-Grunwald"}
    if not (small_bundle.parent / "named").exists():
        untrained_bundle(small_bundle.parent / "named", "named", "compact", list(names))
    for name, stem in names.items():
        model = "named" if stain.over_http else small_bundle.parent / "named"
        result = stain(tiff(tmp_path / "a", tissue()), model=model, stains=name.upper())
        assert result.report["stains"][0]["name"] == name
        assert (result.folder / f"VIRTUAL-{stem}.tif").exists()


def test_a_dicom_result_is_a_patient_of_its_own_unless_it_is_linked_or_named(stain, tmp_path):
    case = {
        "PatientID": "P-17",
        "PatientName": "Roe^Zoë",
        "AccessionNumber": "S27-1",
        "StudyInstanceUID": "1.2.3",
    }
    source = samples.changed_dicom(tmp_path / "source", tissue(), **case)

    def filed(**fields):
        result = stain(source, format="dicom", **fields)
        assert not re.search("P-17|Roe|S27-1|P-99", json.dumps(result.report))
        header = pydicom.dcmread(result.path(STAIN))
        return {keyword: str(header[keyword].value) for keyword in case}

    first, second = filed(), filed()
    assert first["PatientID"] not in ("", "P-17", second["PatientID"]) and first["PatientName"] == ""
    assert filed(dicom_link=True) == case
    given = filed(dicom_patient_id="P-99", dicom_study_uid="1.2.4")
    assert (given["PatientID"], given["StudyInstanceUID"], given["PatientName"]) == ("P-99", "1.2.4", "")
    with pytest.raises(PolystainError, match=r"^invalid_field.*not DICOM"):
        stain(tiff(tmp_path / "a", tissue()), format="dicom", dicom_link=True)


def test_names_reach_no_result(stain, tmp_path):
    result = stain(svs(tmp_path / "Jane Roe (Ωμέγα) [病理].svs", tissue()))
    assert not [
        path for path in result.folder.iterdir() if b"Jane Roe" in path.name.encode() + path.read_bytes()
    ]


def test_an_unscanned_tile_is_glass(stain, tmp_path):
    result = stain(samples.drop_tiles(svs(tmp_path / "a", tissue(384, 384), tile=(128, 128)), [4]))
    assert (result.pixels(CONFIDENCE)[10:14, 10:14] == 0).all() and result.pixels(STAIN)[
        170:210, 170:210
    ].min() > 200
    assert result.report["qc"]["unreadable_fraction"] == 0


def test_a_damaged_tile_is_marked_and_counted(stain, tmp_path):
    result = stain(samples.damage_tiles(svs(tmp_path / "a", tissue(512, 512), tile=(128, 128)), [5]))
    confidence = result.pixels(CONFIDENCE)
    assert (confidence[8:16, 8:16] == 1).all() and (confidence == 1).sum() == 64
    assert np.abs(result.pixels(STAIN)[140:240, 140:240] - np.array(NOT_STAINED_RGB)).max() <= 2
    assert result.report["qc"]["unreadable_fraction"] == pytest.approx(1 / 16, rel=0.1)


@pytest.mark.parametrize(("width", "height"), [(2, 2), (16, 16), (333, 47)])
def test_small_and_odd_sizes_keep_their_size_and_get_no_rim(stain, tmp_path, width, height):
    flat = np.full((height, width, 3), (200, 120, 180), np.uint8)
    pixels = stain(tiff(tmp_path / "a", flat, 0.5)).pixels(STAIN).astype(float)
    assert pixels.shape == (round(height / 2), round(width / 2), 3)
    # Four pixels, because an untrained decoder draws a pattern with that period.
    for rim in pixels[:4], pixels[-4:], pixels[:, :4], pixels[:, -4:]:
        assert np.abs(rim.mean((0, 1)) - pixels.mean((0, 1))).max() < 2


def test_very_pale_tissue_is_stained(stain, tmp_path):
    rgb = samples.glass(384, 384)
    rgb[64:320, 64:320] = samples.GLASS * (tissue(256, 256) / samples.GLASS) ** 0.12
    confidence = stain(tiff(tmp_path / "a", rgb)).pixels(CONFIDENCE)
    assert (confidence[4:20, 4:20] >= 2).mean() > 0.99 and not confidence[:2].any()


ATLAS = {"model": "atlas", "stains": "panCK"}


def immunostained(rgb):
    """Blue nuclei and no eosin, with a brown half."""
    amount = (1 - rgb[..., :1] / 255) ** 2
    absorbed = np.where(np.arange(len(rgb))[:, None, None] < len(rgb) / 2, (2, 1.6, 0.7), (1.2, 2, 3))
    return (245 * np.exp(-amount * absorbed)).astype(np.uint8)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (immunostained, "not look like H&E"),
        (lambda rgb: (rgb * (0.3, 0.7, 0.5)).astype(np.uint8), "under ink"),
    ],
    ids=["an immunostain", "ink all over"],
)
def test_qc_refuses_what_is_not_he(stain, tmp_path, spoil, reason):
    with pytest.raises(PolystainError, match=f"^qc_rejected.*{reason}"):
        stain(tiff(tmp_path / "a", spoil(tissue(256, 256))), **ATLAS)


def test_qc_reports_a_stroke_of_ink(stain, tmp_path):
    rgb = tissue(384, 384).copy()
    rgb[:, 150:240] = rgb[:, 150:240] * (0.3, 0.7, 0.5)
    assert "under ink" in str(stain(tiff(tmp_path / "a", rgb), **ATLAS).report["qc"]["reasons"])


def test_qc_accepts_featureless_stroma(stain, tmp_path):
    grain = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 25, (256, 256)), (0, 0), 1.2)
    rgb = ((228, 150, 185) + grain[..., None] * (0.4, 1, 0.7)).astype(np.uint8)
    assert "out of focus" not in str(stain(tiff(tmp_path / "a", rgb), **ATLAS).report["qc"]["reasons"])


REAL = {
    "CMU-1-Small-Region.svs": (1108, 1481),
    "OS-2-ndpi.ome.tif": (500, 500),
    "boxes.tiff": "mpp_missing",
    "dicom-boxes": (8, 8),
    "dicom-camelyon-jpeg": "mpp_out_of_range",
    "histolab-almost-white-2.png": (256, 256),
    "histolab-high-nuclei-score-red-pen-level1.png": (256, 256),
    "histolab-medium-nuclei-score-green-pen-level1.png": (256, 256),
    "histolab-no-tissue-green-pen.png": (256, 256),
    "histolab-no-tissue-line.png": "no_tissue",
    "histolab-no-tissue.png": "no_tissue",
    "histolab-very-low-nuclei-score-level0.png": (480, 414),
    "histolytics-hgsc_nest.jpg": (750, 750),
    "histoprep-slide.jpeg": "mpp_missing",
    "luna-1065626.svs": (6007, 5151),
    "mirax": "not_brightfield",
    "mirax/Mirax2-Fluorescence-2/Slidedat.ini": "unsupported_format",
    "pathml-smalltif.tif": "not_brightfield",
    "small.svs": (8, 8),
    "test3-TRITC 2 (560).ndpi": "not_brightfield",
    "unopenable.tiff": "unsupported_format",
    "unreadable.svs": "slide_corrupt",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_a_real_file_gives_a_result_or_its_refusal(stain, name):
    path, expected = reference(f"formats/{name}"), REAL[name]
    fields = {"mpp": 0.5} if name.startswith("histol") else {}
    if isinstance(expected, str):
        with pytest.raises(PolystainError, match=f"^{expected}"):
            stain(path, **fields)
    else:
        assert tifffile.TiffFile(stain(path, **fields).path(STAIN)).pages.first.shape[1::-1] == expected


def test_qupaths_real_export_is_brown_and_blue():
    hue, saturation, value = cv2.split(
        cv2.cvtColor(samples.read_all(reference("formats/OS-2-ndpi.ome.tif")).rgb, cv2.COLOR_RGB2HSV)
    )
    stained = hue[(saturation > 50) & (value > 40)].astype(int) * 2
    assert ((stained < 45) | ((stained > 190) & (stained < 250))).mean() > 0.9


@pytest.mark.parametrize(
    "name", ["12-bit.tif", "channels.ome.tif", "focal-planes.ome.tif", "imagej-composite.tif"]
)
def test_a_real_crop_in_another_layout_reads_as_the_plain_one(name):
    plain, other = (
        samples.read_all(reference(f"formats/misread/{each}")).rgb for each in ("plain.tif", name)
    )
    assert difference(plain, other).mean() < 0.5
