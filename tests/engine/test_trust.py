"""The shipped model's verdicts, on the demo slide and on the reference data."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from polystain import PolystainError, Stainer
from polystain.datasets.layout import read_patch_set, read_rgb
from polystain.evaluation.positivity import positive_share
from polystain.options import StainOptions
from polystain.slides.open import array_slide, open_slide
from polystain.training.input_calibration import calibrate_input
from polystain.training.recipe import Trust, read_recipe
from polystain.training.sources import Source
from polystain.trust.input_qc import judge
from polystain_models.calibration import InputCalibration
from polystain_models.weights import load_part
from tests.data import DEMO_SLIDE, ROOT, reference

CASES = ["colon", "duodenum", "kidney", "oesophagus", "pale-mucosa", "pancreas-biopsy", "polyp", "stomach"]


def screened(path, mpp=None):
    with open_slide(path, mpp) as slide:
        return Stainer().plan(slide, StainOptions(stains=["CAM5.2", "Giemsa"]))


def test_on_unfamiliar_tissue_an_antibody_is_withheld_and_a_histochemical_stain_is_not(tmp_path):
    report = Stainer().stain(DEMO_SLIDE, ["CAM5.2", "Giemsa"], tmp_path)
    antibody, histochemical = report.stains
    assert (antibody.verdict, antibody.withheld) == ("unfamiliar", True)
    assert (histochemical.verdict, histochemical.withheld) == ("unfamiliar", False)
    assert histochemical.mean_confidence < 0.25
    assert not list(tmp_path.glob("*CAM5.2*"))


def test_an_array_is_not_returned_with_a_withheld_stain(skin):
    with pytest.raises(PolystainError, match=r"qc_rejected: CAM5\.2 is withheld"):
        Stainer().stain_array(skin, ["CAM5.2", "Giemsa"], mpp=1.0)


def test_a_blurred_slide_is_refused_with_its_reason_and_its_map(skin, tmp_path):
    Image.fromarray(cv2.GaussianBlur(skin[600:1200, 300:900], (0, 0), 2.5)).save(tmp_path / "soft.png")
    with pytest.raises(PolystainError, match=r"qc_rejected: .*out of focus"):
        Stainer().stain(tmp_path / "soft.png", ["Giemsa"], tmp_path / "out", mpp=1.0)
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["qc"]["verdict"] == "fail"
    assert {file["kind"] for file in report["files"]} == {"realism", "heatmap", "preview"}


@pytest.mark.parametrize(("soft_rows", "tiles"), [(0, 16), (512, 32), (1024, 16)])
def test_the_whole_sample_is_screened_only_when_half_leaves_a_doubt(solid, soft_rows, tiles):
    rgb = solid(2048, 1024)
    rgb[:soft_rows] = cv2.GaussianBlur(rgb, (0, 0), 2.5)[:soft_rows]
    plan = Stainer().plan(array_slide(rgb, 1.0), StainOptions(stains=["Giemsa"]))
    assert len(plan.qc.deviation.tiles) == tiles


@pytest.mark.parametrize(("side_px", "verdict"), [(16, "warn"), (96, "fail")])
def test_a_speck_is_too_little_to_be_refused_as_another_stain(solid, side_px, verdict):
    rgb = solid(side_px, side_px)[..., [1, 0, 2]].copy()
    qc = Stainer().plan(array_slide(rgb, 1.0), StainOptions(stains=["Giemsa"])).qc
    assert (qc.verdict, qc.flagged_fraction > 0.5) == (verdict, True)


def test_ink_is_flagged_where_it_lies(solid, tmp_path):
    rgb = solid(512, 512)
    rgb[:, 320:448] = rgb[:, 320:448] * (0.3, 0.7, 0.5)
    Image.fromarray(rgb).save(tmp_path / "inked.png")
    report = Stainer().stain(tmp_path / "inked.png", ["Giemsa"], tmp_path / "out", mpp=1.0)
    assert report.qc.verdict == "warn"
    assert any("under ink" in reason for reason in report.qc.reasons)
    green = tifffile.imread(tmp_path / "out" / "INPUT-heatmap.tif", key=0)[..., 1]
    assert green[:, 21:27].mean() < 0.4 * green[:, :16].mean()


@pytest.mark.parametrize(
    ("shares", "verdict"),
    [
        ({"ink": 0.05}, "pass"),
        ({"ink": 0.3}, "warn"),
        ({"ink": 0.3, "blur": 0.3}, "fail"),
        ({"stain_strength": 1}, "warn"),
    ],
)
def test_faults_add_up_and_stain_strength_never_refuses(shares, verdict):
    calibration = InputCalibration(deviation_band=(0, 1), flag_above=0.5, warn_share=0.1, fail_share=0.5)
    assert judge(shares, calibration)[0] == verdict


def test_one_spoilt_held_out_case_does_not_let_other_slides_pass_with_as_many_faults(solid, tmp_path):
    rgb, bundle = solid(256, 256), Stainer().bundle
    for case, image in (("clean", rgb), ("soft", cv2.GaussianBlur(rgb, (0, 0), 2.5))):
        Image.fromarray(image).save(tmp_path / f"{case}.png")
    data = SimpleNamespace(held_out_he=[Source(path, 1, path.stem) for path in tmp_path.glob("*.png")])
    recipe = read_recipe(ROOT / "models/recipes/own-stain.toml")
    recipe = recipe.model_copy(update={"trust": Trust(head_tiles=8)})
    network = load_part(bundle.folder, bundle.manifest.he_discriminator)
    calibration = calibrate_input(network, recipe, data, torch.device("cpu"))
    assert judge({"blur": 0.15}, calibration)[0] == "warn"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "mpp"),
    [
        *((f"atlas/slides/{case}/HE.tif", None) for case in CASES),
        ("formats/histoprep-slide.jpeg", 0.5),
        ("formats/histolytics-hgsc_nest.jpg", 0.5),
        ("formats/histolab-very-low-nuclei-score-level0.png", 1.0),
    ],
)
def test_ordinary_he_of_other_organs_is_accepted_and_its_cytokeratin_withheld(path, mpp):
    plan = screened(reference(path), mpp)
    assert plan.qc.verdict != "fail"
    assert [stain.withheld for stain in plan.stains] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        *(
            f"atlas/slides/{name}.tif"
            for name in ("colon/PAS", "stomach/Giemsa", "kidney/Jones-1", "kidney/Jones-2")
        ),
        "atlas/slides/pancreas-biopsy/CK7-p40.tif",
        "formats/luna-1065626.svs",
        "formats/OS-2-ndpi.ome.tif",
    ],
)
def test_a_stained_slide_sent_as_he_is_refused(path):
    assert "does not look like H&E" in screened(reference(path)).rejection


@pytest.mark.slow
def test_cytokeratin_is_delivered_and_right_on_held_out_pancreas():
    pairs = read_patch_set(reference("atlas/pairs/CAM5.2")).val
    he, real = (np.hstack([read_rgb(getattr(pair, side)) for pair in pairs]) for side in ("he", "stained"))
    virtual = Stainer().stain_array(he, ["CAM5.2"], mpp=1.0)["CAM5.2"]
    assert np.corrcoef(positive_share(virtual, 128).ravel(), positive_share(real, 128).ravel())[0, 1] >= 0.95
    inside = cv2.blur(positive_share(virtual, 1), (21, 21)) > 0.6
    red = he[..., 0].astype(np.float32)
    nuclei = virtual[inside & (cv2.blur(red, (3, 3)) < 0.75 * cv2.blur(red, (11, 11)))].astype(int)
    assert np.median(nuclei[:, 2] - nuclei[:, 0]) > 5
