"""From a lab's own slides to a model that is served, or that is not."""

import io
import re
import shlex
import subprocess

import cv2
import numpy as np
import pytest
import tifffile

from polystain import PolystainError, Stainer
from polystain.datasets.labels import Known, Labels
from polystain.datasets.layout import write_rgb
from polystain.datasets.prepare import PrepareOptions, prepare
from polystain.evaluation.evaluate import evaluate
from polystain.evaluation.options import EvaluateOptions
from polystain.positive import brown, stained_places
from polystain.training.recipe import read_recipe
from polystain.training.run import train
from polystain_models import catalog
from polystain_models.bundle import Bundle
from polystain_models.weights import load_part
from tests.data import DEMO_SLIDE, RELEASED, ROOT
from tests.datasets.made import multiplex, outlines
from tests.service.harness import POLYSTAIN, Service, refusal
from tests.training.made import epithelium, masked, write_labelled


def rim(he):
    """A made-up marker that no colour gives away: the tissue with much glass around it. A rule that turned on the
    exact width of a gap could not be learned from crops that are scaled at random."""
    glass = cv2.GaussianBlur((he.min(2) > 225).astype(np.float32), (0, 0), 25)
    return (glass > 0.12) & (cv2.blur(he[..., 1], (5, 5)) < 215)


def fine_tuned(folder, skin, label, steps=1):
    write_labelled(folder / "data", skin, label, "panCK")
    (folder / "recipe.toml").write_text(
        f'name = "lab"\nmpp = 1.0\nsteps = {steps}\nbatch = 4\ntile_px = 64\ntrust = {{ head_tiles = 32 }}\n'
        'markers = [{ name = "PANCK" }]\nlabelled = [{ data = "data" }]\n'
    )
    return train(read_recipe(folder / "recipe.toml"), folder / "run", catalog.find("atlas"))


def test_fine_tuning_replaces_one_stain_and_leaves_the_other_bit_for_bit(tmp_path, skin):
    bundle = fine_tuned(tmp_path, skin, masked)
    before, after = (
        Stainer(model).stain_array(skin[400:700, 450:750], ["panCK", "CD3"], mpp=1.0, qc="warn")
        for model in ("atlas", bundle.folder)
    )
    assert [stain.name for stain in bundle.manifest.stains] == ["panCK", "CD3"]
    assert (before["CD3"] == after["CD3"]).all()
    base = catalog.find("atlas")
    old, new = (
        load_part(base.folder, base.manifest.encoder),
        load_part(bundle.folder, bundle.manifest.stains[0].encoder),
    )
    assert 0 < (new.stem.weight - old.stem.weight).norm() < 0.01 * old.stem.weight.norm()
    assert {part.file for part in bundle.manifest.parts()} == {
        each.name for each in bundle.folder.glob("*.safetensors")
    }
    assert re.search(
        r"training\n(.*\n)*.*calibrating\n(.*\n)*.*done\n$", (tmp_path / "run/train.log").read_text()
    )


def test_a_stain_that_loses_to_its_baselines_is_withheld(tmp_path, skin):
    bundle = fine_tuned(
        tmp_path, skin, lambda he: Labels.of(np.where(epithelium(he), Known.NEGATIVE, Known.POSITIVE))
    )
    with pytest.raises(PolystainError, match=r"qc_rejected: panCK is withheld. The model is the cause"):
        Stainer(bundle.folder).stain(DEMO_SLIDE, ["panCK"], tmp_path / "out")


def test_a_painted_stain_goes_on_from_its_own_decoder(tmp_path, write_recipe, skin):
    path, base = write_recipe(), Bundle.open(RELEASED / "atlas-3")
    path.write_text(path.read_text().replace('name = "brown"', 'name = "PAS"'))
    tuned = train(read_recipe(path), tmp_path / "run", base)
    before, after = (
        Stainer(each.folder).stain_array(skin[500:700, 500:700], ["PAS", "Jones"], mpp=1.0, qc="warn")
        for each in (base, tuned)
    )
    assert (before["Jones"] == after["Jones"]).all()
    assert 0 < abs(before["PAS"] - after["PAS"].astype(int)).mean() < 15


def test_he_alone_teaches_qc_a_soft_scanner_but_not_blur(tmp_path, skin):
    def flagged(model, sigma_px):
        rgb = cv2.GaussianBlur(skin[900:], (0, 0), sigma_px)
        return Stainer(model).examine_array(rgb, ["CD3"], mpp=1.0)["CD3"].qc.flagged_fraction

    write_rgb(tmp_path / "soft.png", cv2.GaussianBlur(skin[:900], (0, 0), 1.0))
    (tmp_path / "lab.csv").write_text("case,he,he_mpp\n1,soft.png,1")
    prepare(tmp_path / "lab.csv", tmp_path / "lab", PrepareOptions(patch_px=128))
    recipe = read_recipe(tmp_path / "lab/recipe.toml")
    with pytest.raises(PolystainError, match="--from atlas"):
        train(recipe, tmp_path / "run")
    adapted = train(recipe, tmp_path / "run", catalog.find("atlas"))
    assert flagged(adapted.folder, 1.0) < 0.5 * flagged("atlas", 1.0)
    assert flagged(adapted.folder, 2.5) > 0.8
    assert adapted.manifest.stains == catalog.find("atlas").manifest.stains


def test_evaluate_leaves_out_trained_slides_under_any_name_and_marks_a_bundle_that_loses(tmp_path, skin):
    def table(name, cases, kinds=("Positive", "Negative")):
        rows = ["case,he,he_mpp,stain,annotations"]
        for case in cases:
            write_rgb(tmp_path / f"{name}{case}.png", skin[420 + case : 720, 380:680])
            outlines(tmp_path / f"{name}.geojson", (kinds[0], 170, 50, 50, 50), (kinds[1], 50, 220, 50, 70))
            rows.append(f"{name}{case},{name}{case}.png,1,panCK,{name}.geojson")
        (tmp_path / f"{name}.csv").write_text("\n".join(rows))
        return tmp_path / f"{name}.csv"

    def verdict(data):
        return evaluate(bundle.folder, data, tmp_path / "pages", EvaluateOptions()).evaluations[0].verdict

    prepare(table("lab", range(3)), tmp_path / "lab", PrepareOptions())
    recipe = read_recipe(tmp_path / "lab/recipe.toml").model_copy(update={"steps": 1, "batch": 4})
    bundle = train(recipe, tmp_path / "run", catalog.find("atlas"))
    found = verdict(table("again", range(5)))
    assert (found.cases.left_out, found.cases.calibrating, found.cases.new) == (2, 1, 2)
    assert found.sentences[0] == "panCK was scored on 2 new cases and 1 case that set the model's thresholds."
    trained = {int(each.stem[3]) - 1 for each in (tmp_path / "lab/panCK/trainA").iterdir()}
    with pytest.raises(PolystainError, match="every one of these cases was trained on"):
        verdict(table("seen", trained))
    assert "Don't use this panCK" in verdict(table("swapped", [7], ("Negative", "Positive"))).sentences[-1]
    assert Bundle.open(bundle.folder).manifest.stains[0].against_baselines == "no better"


@pytest.mark.slow
def test_the_adapting_page_goes_from_turned_multiplex_scans_to_a_served_stain_that_is_right(tmp_path, skin):
    for name, tops in (("lab", [110, 230, 680, 790, 900, 1030]), ("other-cases", [400])):
        rows = ["case,he,he_mpp,stained,channel"]
        for top in tops:
            he = np.ascontiguousarray(skin[top : top + 170 + 100 * (name != "lab"), 300:860])
            write_rgb(tmp_path / f"{top}.png", he)
            multiplex(tmp_path / f"{top}.ome.tif", he, top % 360, panCK=epithelium(he), Rim=rim(he))
            rows += [f"{top},{top}.png,1,{top}.ome.tif,{channel}" for channel in ("panCK", "Rim")]
        (tmp_path / f"{name}.csv").write_text("\n".join(rows))
    blocks = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/adapting.md").read_text(), re.DOTALL)

    with Service(tmp_path / "service", tmp_path / "models") as service:

        def run(block):
            commands = [[*POLYSTAIN, *shlex.split(line)[1:]] for line in block.splitlines()]
            done = [
                subprocess.run(each, cwd=tmp_path, env=service.env, capture_output=True, text=True)
                for each in commands
            ]
            assert not any(each.returncode for each in done), [each.stderr for each in done]
            return done[-1].stdout

        assert "warning: panCK has only 6 cases" in run(blocks[0])
        recipe = tmp_path / "lab/recipe.toml"
        recipe.write_text(recipe.read_text().replace("steps = 3000", "steps = 600\nbatch = 8\ntile_px = 96"))
        run(blocks[1])
        verdict = run(blocks[2]).partition("\nVerdict\n")[2]
        assert all(
            words in verdict for words in ("Rim was scored on 1 new case", "atlas@4, which", "Its confidence")
        )
        run(blocks[3])

        fields = {"model": "", "stains": "Rim", "mpp": "1"}
        job = service.run(tmp_path / "400.png", **fields)
        url = next(file["url"] for file in job["files"] if file["name"] == "VIRTUAL-Rim.tif")
        stained = stained_places(brown(tifffile.imread(io.BytesIO(service.http.get(url).content), key=0)))
        truth = stained_places(rim(he))
        assert (stained[truth].mean() + 1 - stained[~truth].mean()) / 2 > 0.85
        assert (job["model"], job["report"]["stains"][0]["verdict"]) == ("lab@1", "ok")

        run(blocks[4])
        assert (
            refusal(service.post(tmp_path / "400.png", **fields | {"model": "lab@1"}))[1] == "unknown_model"
        )
        assert [each["id"] for each in service.http.get("/v1/jobs?model=lab@1").json()["data"]] == [job["id"]]
        events = service.http.get("/v1/audit?subject=lab@1").json()["data"]
        assert [each["action"] for each in events] == ["retire_model", "default_model", "add_model"]
