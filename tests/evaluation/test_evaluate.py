import json
import re
import shutil

import cv2
import numpy as np
import pytest

from polystain import Stainer
from polystain.datasets.layout import NOTES_FILE, Notes, Patch, write_rgb
from polystain.evaluation import features
from polystain.evaluation.evaluate import evaluate
from polystain.evaluation.evaluator import Evaluator
from polystain.evaluation.measuring import Measured
from polystain.evaluation.memory import Memory
from polystain.evaluation.options import EvaluateOptions
from polystain.evaluation.sources import patch_sources
from polystain.evaluation.statistics import score
from polystain.geometry import Region
from polystain_models.errors import PolystainError
from tests.datasets.made import demo_rgb, moved, recoloured, write_table

OPTIONS = EvaluateOptions(max_crops=0, device="cpu", judge="dab")
needs_timm = pytest.mark.skipif(not features.installed(), reason="needs the metrics extra")


@pytest.fixture(scope="module")
def he():
    return demo_rgb()


@pytest.fixture
def bundle(small_bundle, tmp_path):
    folder = shutil.copytree(small_bundle, tmp_path / "bundle")
    (folder / "card.md").write_text(
        "# Small\n\nIts purpose.\n\n## Evaluation\n\nNone yet.\n\n## Credit\n\nThanks.\n"
    )
    return folder


def write_set(folder, he, stain=recoloured, paired=True, side_px=128, notes=None):
    squares = list(Region(448, 768, 256, 640).split(128))
    for index, square in enumerate(squares):
        split, rgb = "val" if index > 1 else "train", cv2.resize(he[square.slices], (side_px, side_px))
        write_rgb(folder / f"{split}A" / f"{index}.png", rgb)
        write_rgb(folder / f"{split}B" / f"{index}{'' if paired else 'b'}.png", stain(rgb))
    if notes:
        (folder / NOTES_FILE).write_text(notes.model_dump_json())
    return folder


def test_figures_come_by_case_with_intervals_beside_both_baselines(he, bundle, tmp_path):
    cases = {str(index): ("<i>Doe</i>", "Roe")[index % 2] for index in range(10)}
    data = write_set(tmp_path / "a", he, notes=Notes(mpp=1, split_by="region", cases=cases))
    done = evaluate(bundle, data, tmp_path / "out", OPTIONS)

    (found,) = done.evaluations
    figures = found.overall.figures
    assert [(case.case, case.pairs) for case in found.cases] == [("<i>Doe</i>", 4), ("Roe", 4)]
    # This "stain" is a colour map, so that baseline must get it right.
    assert figures["colour map"]["SSIM"].value > 0.99 and figures["colour map"]["Dice"].value > 0.95
    assert figures["model"]["SSIM"].low < figures["model"]["SSIM"].value < figures["model"]["SSIM"].high < 0.9
    assert set(found.overall.trust.risk) == {"confidence", "realism alone", "wherever it stained"}

    page, card = done.pages[0].read_text(), (bundle / "card.md").read_text()
    assert "&lt;i&gt;Doe" in page and "Doe" not in card
    assert card.count("not new patients") == card.count("\n| ---") == 4
    pictures = re.findall(r'<img src="(.*?)"', page)
    assert len(pictures) == 4 * 8 and all((done.pages[0].parent / name).exists() for name in pictures)
    assert json.loads((done.pages[0].parent / "figures.json").read_text())["stain"] == "A"


def test_a_model_that_gives_the_real_stain_scores_perfectly_and_the_damaged_pair_is_worst(
    he, bundle, tmp_path
):
    stainer = Stainer(bundle, "cpu")
    data = write_set(tmp_path / "A", he, lambda rgb: stainer.stain_array(rgb, ["A"], mpp=1)["A"])
    options = OPTIONS.model_copy(update={"judge": "colour"})
    (found,) = evaluate(bundle, data, tmp_path / "out", options).evaluations
    assert (found.overall.figures["model"]["MSE"].value, found.overall.trust.wrong) == (0, 0)

    write_rgb(data / "valB" / "7.png", np.full((128, 128, 3), (0, 200, 0), np.uint8))
    page = evaluate(bundle, data, tmp_path / "out", options).pages[0].read_text()
    assert re.search("<figcaption>(.*?)<", page)[1] == "A: 7"


def test_the_card_keeps_its_other_sections_and_the_other_stains(he, bundle, tmp_path):
    data = write_set(tmp_path / "unnamed", he, paired=False)
    cards = []
    for stain in ("A", "b", "a"):
        evaluate(bundle, data, tmp_path / "out", OPTIONS.model_copy(update={"stain": stain}))
        cards.append((bundle / "card.md").read_text())
    assert cards[1] == cards[2]
    assert re.findall("^#.*", cards[2], re.MULTILINE) == [
        "# Small",
        "## Evaluation",
        "### A",
        "### B",
        "## Credit",
    ]
    assert "Its purpose." in cards[2] and "Thanks." in cards[2] and "None yet" not in cards[2]
    assert "CSS" in cards[2] and "| SSIM" not in cards[2] and "deviations in Lab" in cards[2]


def test_an_installed_model_is_left_as_it_is(he, bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("POLYSTAIN_MODELS_DIR", str(bundle.parent))
    before = (bundle / "card.md").read_text()
    for stain in "AB":
        done = evaluate("small", write_set(tmp_path / stain, he, paired=False), tmp_path / "out", OPTIONS)
    assert (bundle / "card.md").read_text() == before
    assert all(part in done.card.read_text() for part in ("Its purpose.", "### A", "### B"))


def test_patches_are_scored_at_the_models_resolution(he, bundle, tmp_path):
    data = write_set(tmp_path / "A", he, side_px=256, notes=Notes(mpp=0.5))
    stainer = Stainer(bundle, "cpu")
    (source,) = patch_sources(data, stainer.bundle.manifest, Memory([stainer.bundle.manifest]), OPTIONS)
    _, measured = Evaluator(stainer, source, OPTIONS, None).run(lambda share: None)
    assert max(len(each.cells["error"]) for each in measured) == (128 // 64) ** 2


def test_data_of_another_stain_is_refused(he, bundle, tmp_path):
    with pytest.raises(PolystainError, match=r"unknown_stain: the data has Ki67.*--stain"):
        evaluate(bundle, write_set(tmp_path / "Ki67", he), tmp_path / "out", OPTIONS)


def test_with_enough_cases_the_interval_is_as_wide_as_the_cases_differ():
    def interval(cases):
        sums = [{"model": {"patches": 1, "css": index % 5 / 4}} for index in range(200)]
        measured = [
            Measured(Patch(str(n), str(n % cases), None, None), sums=each) for n, each in enumerate(sums)
        ]
        figure = score(measured, None, False).figures["model"]["CSS"]
        return figure.high - figure.low

    standard_error = np.std([0, 0.25, 0.5, 0.75, 1]) / np.sqrt([200, 5])
    assert [interval(1), interval(5)] == pytest.approx(2 * 1.96 * standard_error, rel=0.2)


@pytest.mark.slow
def test_whole_slides_are_registered_and_scored(he, bundle, tmp_path):
    virtual = Stainer(bundle, "cpu").stain_array(he, ["A"], mpp=1)["A"]
    rows = ["1,he.png,stained.png,A,restained,1,1"]
    table = write_table(tmp_path, rows, he=he, stained=moved(recoloured(he), 75))
    done = evaluate(bundle, table, tmp_path / "out", OPTIONS)
    (found,) = done.evaluations
    assert found.overall.pairs >= 3 and "Whole slides" in found.scope
    assert found.overall.figures["colour map"]["SSIM"].value > 0.9
    # Each tile is stained as it is in the whole slide.
    x, y = map(int, re.search(r"line2_(\d+)_(\d+)", done.pages[0].read_text()).groups())
    shown = cv2.imread(str(done.pages[0].parent / "worst-1-VIRTUAL.jpg"), cv2.IMREAD_COLOR_RGB)
    assert np.abs(shown.mean((0, 1)) - virtual[y : y + 512, x : x + 512].mean((0, 1))).max() < 3


@needs_timm
@pytest.mark.slow
def test_feature_distances_are_least_for_the_right_stain(he, bundle, tmp_path):
    options = EvaluateOptions(max_crops=8, device="cpu")
    (found,) = evaluate(bundle, write_set(tmp_path / "A", he), tmp_path / "out", options).evaluations
    figures = found.overall.figures
    assert found.overall.crops == (8, 8) and features.INCEPTION in found.method
    for metric in ("FID", "KID", "PHV"):
        assert figures["colour map"][metric].value < figures["stain nothing"][metric].value
        assert figures["colour map"][metric].value < figures["model"][metric].value


@needs_timm
@pytest.mark.slow
def test_features_equal_those_of_torchvisions_networks(he):
    import timm
    import torch
    import torchvision

    ours, rgb = features.FeatureNetworks.load(torch.device("cpu"), None, None), he[900:1156, 500:756]
    image = torchvision.transforms.functional.to_tensor(rgb.copy())[None]
    inception = torchvision.models.inception_v3(aux_logits=False, init_weights=False).eval()
    resnet = torchvision.models.resnet50().eval()
    inception.load_state_dict(timm.create_model(features.INCEPTION, True).state_dict())
    resnet.load_state_dict(timm.create_model(features.RESNET, True).state_dict())
    inception.fc = torch.nn.Identity()
    with torch.no_grad():
        pooled = inception(torch.nn.functional.interpolate(2 * image - 1, 299, mode="bilinear"))
        np.testing.assert_allclose(ours.pooled(rgb), pooled[0].numpy(), atol=1e-4)
        x = torchvision.transforms.functional.normalize(
            (image + 1) / 2, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
        )
        x = resnet.maxpool(resnet.relu(resnet.bn1(resnet.conv1(x))))
        for stage, means in enumerate(ours.layer_means(rgb), 1):
            x = getattr(resnet, f"layer{stage}")(x)
            np.testing.assert_allclose(means, x[0].mean((1, 2)).numpy(), atol=1e-4)


@needs_timm
@pytest.mark.slow
def test_a_users_own_weights_are_used_and_a_wrong_file_is_refused(he, tmp_path):
    import timm
    import torch

    network = timm.create_model(features.INCEPTION).eval()
    torch.save(network.state_dict(), tmp_path / "own.pth")
    own = features.FeatureNetworks.load(torch.device("cpu"), tmp_path / "own.pth", None)
    assert torch.equal(next(own.inception.parameters()), next(network.parameters()))
    with pytest.raises(PolystainError, match=r"resnet50.* the file given"):
        features.FeatureNetworks.load(torch.device("cpu"), None, tmp_path / "own.pth")
