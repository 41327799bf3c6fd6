"""The shipped model's stains and verdicts, on the demo slide and on the reference data."""

import json
import runpy
from collections import defaultdict

import cv2
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage.color import rgb2hed

from polystain import PolystainError, Stainer
from polystain.device import to_bytes, to_images
from polystain.evaluation import places
from polystain.evaluation.samples import tissue_of
from polystain.geometry import Region
from polystain.options import StainOptions
from polystain.positive import brown, stained_places
from polystain.screening import SAMPLE_TILES, SAMPLING_ERROR, stratified, tissue_tiles
from polystain.slides.open import array_slide
from polystain.slides.view import View
from polystain.tissue import survey
from polystain.training.calibration.input_qc import calibrate_input
from polystain.training.colour import scale_dyes
from polystain.training.recipe import Trust, read_recipe
from polystain.training.sources import Source
from polystain.trust.input_qc import judge
from polystain.trust.tally import Tally
from polystain.trust.verdicts import Limits
from polystain_models.calibration import InputCalibration
from polystain_models.weights import load_part
from tests.data import DEMO_SLIDE, RELEASED, ROOT, reference
from tests.training.made import epithelium

CASES = ["colon", "kidney", "oesophagus", "pale-mucosa", "pancreas-biopsy", "stomach"]
EPIDERMIS = [
    Region(545, 470, 60, 60),
    Region(555, 720, 40, 80),
    Region(600, 900, 40, 40),
    Region(330, 1340, 36, 40),
]
DERMIS = [Region(420, 1230, 120, 120), Region(600, 1300, 100, 120), Region(430, 640, 50, 150)]
COLLAGEN = Region(740, 1000, 90, 130)


def stain(rgb, folder, model="atlas", name="panCK", **options):
    """The report, also of a refusal."""
    Image.fromarray(rgb).save(folder / "slide.png", compress_level=0)
    try:
        Stainer(model).stain(folder / "slide.png", [name], folder / "out", **{"mpp": 1.0} | options)
    except PolystainError as error:
        assert error.code == "qc_rejected"
    return json.loads((folder / "out" / "report.json").read_text())


def blurred(rgb):
    return cv2.GaussianBlur(rgb, (0, 0), 2.5)


@pytest.fixture(scope="module")
def examined(skin):
    return Stainer().examine_array(skin, ["panCK", "CD3"], mpp=1.0, qc="reject")


def test_the_demo_slide_passes_and_gets_both_stains_by_default(tmp_path):
    report = Stainer().stain(DEMO_SLIDE, ["panCK", "CD3"], tmp_path)
    assert report.qc.verdict == "pass"
    assert [(each.verdict, each.withheld, each.reason) for each in report.stains] == [("ok", False, None)] * 2


def test_most_of_the_epidermis_is_brown_and_collagen_is_clean(examined, skin):
    stained = stained_places(rgb2hed(examined["panCK"].image)[..., 2] > 0.05)
    assert stained[epithelium(skin)].mean() > 0.55  # of all that is purple, the horny layer too
    assert min(stained[each.slices].mean() for each in EPIDERMIS[2:]) > 0.9
    assert stained[COLLAGEN.slices].mean() < 0.01


@pytest.mark.xfail(strict=True, reason="atlas@4 misses some basal cells, and stains some small vessels")
def test_all_of_the_epidermis_is_brown_and_all_of_the_dermis_is_clean(examined):
    is_brown = rgb2hed(examined["panCK"].image)[..., 2] > 0.05
    assert min(stained_places(is_brown)[each.slices].mean() for each in EPIDERMIS) > 0.9
    assert max(is_brown[each.slices].mean() for each in DERMIS) < 0.01


def test_the_stroma_between_other_patients_glands_is_clean():
    recipe = runpy.run_path(str(ROOT / "models/recipes/atlas_data.py"))
    counts = sum(
        places.count(
            brown(Stainer().examine_array(tile.rgb, ["panCK"], mpp=1.0)["panCK"].image),
            places.Truth.of(tile.labels["panCK"], tissue_of(tile.rgb, 1.0), by_area=False),
        )
        for tile in recipe["outlined"](reference("markers").parent)
        if tile.split == "val"
    )
    figures = places.figures(counts)
    assert min(figures["sensitivity"], figures["specificity"]) > 0.88


def test_cd3_stains_other_patients_lymphoid_tissue_and_not_their_blood():
    recipe, shares = runpy.run_path(str(ROOT / "models/recipes/atlas_data.py")), defaultdict(list)
    for tile in recipe["atlas_tiles"](reference("markers").parent):
        if tile.split != "train" and (kind := tile.name.rpartition("-")[2]) in ("lymphoid", "blood"):
            virtual = Stainer().examine_array(tile.rgb, ["CD3"], mpp=1.0)["CD3"].image
            shares[kind].append(brown(virtual)[tissue_of(tile.rgb, 1.0)].mean())
    assert np.mean(shares["lymphoid"]) > 0.3
    assert np.mean(shares["blood"]) < 0.03


def test_nuclei_of_positive_cells_stay_blue(examined, skin):
    virtual, red = examined["panCK"].image, skin[..., 0].astype(np.float32)
    inside = cv2.blur(brown(virtual).astype(np.float32), (21, 21)) > 0.5
    nuclei = virtual[inside & (cv2.blur(red, (3, 3)) < 0.7 * cv2.blur(red, (15, 15)))].astype(int)
    assert np.median(nuclei[:, 2] - nuclei[:, 0]) > 15


def test_confidence_is_a_chance_that_is_high_on_plain_collagen_and_falls_at_the_edge_of_the_stain(examined):
    confidence, image = examined["panCK"].confidence, examined["panCK"].image
    assert min(confidence[each.reduced(16).slices].mean() for each in (COLLAGEN, DERMIS[0])) > 0.9
    stained = cv2.resize(
        stained_places(brown(image)).astype(np.float32), confidence.shape[::-1], interpolation=cv2.INTER_AREA
    )
    assert 0.5 < confidence[(stained > 0.3) & (stained < 0.7) & (confidence > 0)].mean() < 0.85
    assert confidence.min() == 0 and confidence.max() <= 1
    assert examined["panCK"].report.mean_confidence == pytest.approx(
        confidence[confidence > 0].mean(), abs=0.01
    )


@pytest.mark.parametrize("lamp", [(0.92, 0.87, 0.73), (0.8, 0.8, 0.8), (0.85, 0.95, 1)])
@pytest.mark.parametrize(
    "area", [Region(0, 0, 1108, 1481), Region(500, 400, 288, 288)], ids=["slide", "crop"]
)
def test_another_lamp_gives_the_same_stain(skin, lamp, area):
    plain, tinted = (
        Stainer().examine_array(rgb[area.slices], ["panCK"], mpp=1.0)["panCK"]
        for rgb in (skin, np.rint(skin * lamp).astype(np.uint8))
    )
    assert (tinted.qc.verdict, tinted.report.verdict) == (plain.qc.verdict, "ok")
    assert np.abs(tinted.image - plain.image.astype(int)).mean() < 2


@pytest.mark.parametrize(
    ("stated", "words"), [(1.0, "twice their size.*nearer 0.5"), (0.25, "half their size.*nearer 0.5")]
)
def test_a_scale_that_is_wrong_by_two_is_named_as_the_cause(tmp_path, stated, words):
    with pytest.raises(
        PolystainError, match=f"qc_rejected: panCK is withheld. The scale is the cause.*{words}"
    ):
        Stainer().stain(DEMO_SLIDE, ["panCK"], tmp_path, mpp=stated)
    assert json.loads((tmp_path / "report.json").read_text())["stains"][0]["cause"] == "scale"


def test_a_faded_slide_names_colour_as_the_cause(skin, tmp_path):
    faded = to_bytes(scale_dyes(to_images(skin[None], torch.device("cpu")), 0.06, 0.12))[0].numpy()
    (report,) = stain(faded, tmp_path)["stains"]
    assert (report["verdict"], report["withheld"], report["cause"]) == ("unfamiliar", True, "colour")


@pytest.mark.parametrize("name", ["CAM5.2", "Giemsa"])
def test_an_unfamiliar_stain_is_withheld_whatever_its_kind(skin, tmp_path, name):
    model = RELEASED / "atlas-3"
    report = stain(skin, tmp_path, model, name)
    assert [(each["verdict"], each["withheld"]) for each in report["stains"]] == [("unfamiliar", True)]
    assert not list((tmp_path / "out").glob(f"*{name}*"))
    with pytest.raises(PolystainError, match=f"qc_rejected: {name} is withheld"):
        Stainer(model).stain_array(skin, [name], mpp=1.0)


def test_a_format_1_bundle_gives_the_pictures_that_it_gave_when_released(skin):
    stainer = Stainer(RELEASED / "atlas-3", half_precision=False)
    images = stainer.stain_array(skin, ["CAM5.2", "PAS", "Giemsa", "Jones"], mpp=1.0, qc="warn").values()
    then = np.asarray(Image.open(RELEASED / "atlas-3.png"), int)
    assert np.abs(np.hstack([each[900:1028, 600:728] for each in images]) - then).max() <= 1


def test_a_blurred_slide_is_refused_with_its_reason_and_its_map(skin, tmp_path):
    report = stain(blurred(skin[600:1200, 300:900]), tmp_path)
    assert (report["qc"]["verdict"], report["stains"][0]["cause"]) == ("fail", "qc")
    assert "out of focus" in report["qc"]["reasons"][0]
    assert {file["kind"] for file in report["files"]} == {"realism", "heatmap", "preview"}


@pytest.mark.parametrize("turned", [False, True], ids=["columns", "rows"])
@pytest.mark.parametrize(
    ("soft", "verdict"), [(np.s_[256:], "fail"), (np.s_[512:768], "warn"), (np.s_[:608], "fail")]
)
def test_the_whole_tissue_has_the_last_word_on_blur(solid, tmp_path, turned, soft, verdict):
    rgb = solid(1024, 4096)
    rgb[:, soft] = blurred(rgb)[:, soft]
    report = stain(np.ascontiguousarray(rgb.transpose(1, 0, 2)) if turned else rgb, tmp_path)
    assert (report["qc"]["verdict"], report["stains"][0]["withheld"]) == (verdict, verdict == "fail")
    assert (tmp_path / "out" / "VIRTUAL-panCK.tif").exists() == (verdict != "fail")
    assert report["qc"]["flagged_fraction"] == pytest.approx(len(range(1024)[soft]) / 1024, abs=0.07)


def test_a_sample_withholds_only_what_it_shows_plainly_and_the_whole_tissue_decides_the_rest():
    manifest = Stainer().bundle.manifest
    limits = Limits.of(manifest, manifest.select(["panCK"]), enforce=True)
    tally = Tally(tissue=100, unfamiliar={"panCK": 45})
    assert [limits.verdicts(tally, 1, margin)[1][0].cause for margin in (SAMPLING_ERROR, 0)] == [
        None,
        "tissue",
    ]


@settings(max_examples=25)
@given(st.integers(2, 12), st.integers(8, 24), st.integers(2, 4), st.booleans())
def test_no_pattern_of_stripes_draws_the_sample_to_itself(columns, rows, period, turned):
    rgb = np.full((16 * rows, 16 * columns, 3), (190, 110, 170), np.uint8)
    view = View(array_slide(rgb, 2.0), 0.125)
    tiles = tissue_tiles(view, survey(view))
    sampled = [
        (tile.y if turned else tile.x) // 256 % period == 0 for tile in stratified(tiles, SAMPLE_TILES)
    ]
    assert np.mean(sampled) == pytest.approx(
        (tiles[:, int(turned)] // 256 % period == 0).mean(), abs=SAMPLING_ERROR
    )


@pytest.mark.parametrize(("side_px", "verdict"), [(16, "warn"), (96, "fail")])
def test_a_speck_is_too_little_to_be_refused_as_another_stain(solid, side_px, verdict):
    rgb = solid(side_px, side_px)[..., [1, 0, 2]].copy()
    qc = Stainer().plan(array_slide(rgb, 1.0), StainOptions(stains=["panCK"])).qc
    assert (qc.verdict, qc.flagged_fraction > 0.5) == (verdict, True)


def test_a_cartoon_is_refused(tmp_path):
    rgb = np.full((600, 800, 3), (250, 200, 220), np.uint8)
    cv2.circle(rgb, (300, 300), 200, (150, 60, 160), cv2.FILLED)
    cv2.circle(rgb, (240, 250), 40, (255, 255, 255), cv2.FILLED)
    cv2.rectangle(rgb, (550, 100), (750, 500), (230, 120, 170), cv2.FILLED)
    assert "does not look like H&E" in stain(rgb, tmp_path, mpp=0.5)["qc"]["reasons"][0]
    assert not (tmp_path / "out" / "VIRTUAL-panCK.tif").exists()


def test_ink_is_flagged_where_it_lies(solid, tmp_path):
    rgb = solid(512, 512)
    rgb[:, 320:448] = rgb[:, 320:448] * (0.3, 0.7, 0.5)
    qc = stain(rgb, tmp_path)["qc"]
    assert qc["verdict"] == "warn"
    assert any("under ink" in reason for reason in qc["reasons"])
    green = tifffile.imread(tmp_path / "out" / "INPUT-heatmap.tif", key=0)[..., 1]
    assert green[:, 21:27].mean() < 0.4 * green[:, :16].mean()


@pytest.mark.parametrize(
    ("shares", "verdict"),
    [
        ({"ink": 0.05}, "pass"),
        ({"ink": 0.4}, "warn"),
        ({"ink": 0.3, "blur": 0.3}, "fail"),
        ({"not_he": 0.4}, "fail"),
        ({"stain_strength": 1}, "warn"),
    ],
)
def test_faults_add_up_and_stain_strength_never_refuses(shares, verdict):
    limits = {"warn_share": 0.1, "fail_share": 0.5, "not_he_share": 0.3}
    assert judge(shares, InputCalibration(deviation_band=(0, 1), flag_above=0.5, **limits))[0] == verdict


def test_one_spoilt_held_out_case_does_not_let_other_slides_pass_with_as_many_faults(solid, tmp_path):
    rgb, bundle = solid(256, 256), Stainer().bundle
    for case, image in (("clean", rgb), ("soft", blurred(rgb))):
        Image.fromarray(image).save(tmp_path / f"{case}.png")
    held_out = [Source(path, 1, path.stem) for path in tmp_path.glob("*.png")]
    recipe = read_recipe(ROOT / "models/recipes/own-stain.toml").model_copy(
        update={"trust": Trust(head_tiles=8)}
    )
    network = load_part(bundle.folder, bundle.manifest.he_discriminator)
    assert judge({"blur": 0.15}, calibrate_input(network, None, recipe, held_out))[0] == "warn"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "mpp"),
    [
        *((f"atlas/slides/{case}/HE.tif", None) for case in CASES),
        ("formats/histoprep-slide.jpeg", 0.5),
        ("formats/histolytics-hgsc_nest.jpg", 0.5),
    ],
)
def test_ordinary_he_passes_and_gets_its_cytokeratin(path, mpp, tmp_path):
    report = Stainer().stain(reference(path), ["panCK"], tmp_path, mpp=mpp)
    assert (report.qc.verdict, report.stains[0].verdict) == ("pass", "ok")


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        *(f"atlas/slides/{name}.tif" for name in ("colon/PAS", "oesophagus/PAS", "stomach/Giemsa")),
        "atlas/slides/pancreas-biopsy/CK7-p40.tif",
        "formats/misread/liver-PAS.tif",
        "formats/luna-1065626.svs",
        "formats/OS-2-ndpi.ome.tif",
    ],
)
def test_a_stained_slide_sent_as_he_is_refused(path, tmp_path):
    with pytest.raises(PolystainError, match=r"qc_rejected: .*does not look like H&E"):
        Stainer().stain(reference(path), ["panCK"], tmp_path)


@pytest.mark.slow
def test_a_coarse_scan_is_refused_as_that_and_no_other_scale_is_suggested(tmp_path):
    with pytest.raises(PolystainError, match=r"qc_rejected: .*at 2.5 µm/px the scan is too coarse"):
        Stainer().stain(reference("formats/misread/liver-HE.tif"), ["panCK"], tmp_path)
