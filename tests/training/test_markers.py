import json

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.nn import functional as F

from polystain import PolystainError, Stainer
from polystain.datasets.labels import Known, Labels
from polystain.datasets.layout import write_rgb
from polystain.evaluation import places
from polystain.evaluation.evaluate import evaluate
from polystain.evaluation.options import EvaluateOptions
from polystain.positive import brown
from polystain.training.markers import crops
from polystain.training.markers.data import MarkerData
from polystain.training.markers.lessons import Ask, Lesson
from polystain.training.markers.losses import presence_loss
from polystain.training.markers.trainer import MarkerTrainer, _joined, _parted
from polystain.training.recipe import read_recipe
from polystain.training.run import train
from polystain.training.sources import Source
from polystain_models.networks import dab
from polystain_models.networks.layers import local_mean
from polystain_models.networks.marker import MarkerMaps
from tests.training.made import epithelium, masked, write_labelled

CPU = torch.device("cpu")


def dotted(he):
    positive = epithelium(he)
    kinds = Known.NEGATIVE, Known.POSITIVE
    dots = [(x, y, kinds[int(positive[y, x])]) for y in range(6, 96, 14) for x in range(6, 96, 14)]
    return Labels.dotted(he.shape, dots, 1.0)


def fluorescent(he):
    return Labels.measured(epithelium(he) * (60.0 + he[..., 0]), 35, 1.0)


def partial(he):
    """Only whether each ninth has any."""
    shares = epithelium(he).reshape(3, 32, 3, 32).mean((1, 3))
    kinds = np.select(
        [shares > 0.8, shares > 0.15, shares < 0.01], [Known.MOSTLY, Known.SOME, Known.NEGATIVE]
    )
    return Labels.of(kinds).resized(96, 96)


def recipe_for(data, steps=2, more=""):
    (data / "recipe.toml").write_text(
        f'name = "own"\nmpp = 1.0\nsteps = {steps}\nbatch = 8\ntile_px = 64\ncheckpoint_every = {max(2, steps // 2)}\n'
        f'markers = [{{ name = "CK" }}]\nlabelled = [{{ data = "." }}]\n'
        f"trust = {{ input_steps = 1, head_tiles = 64 }}\n{more}"
    )
    return read_recipe(data / "recipe.toml")


@settings(max_examples=20)
@given(arrays(np.uint8, (5, 7), elements=st.sampled_from(list(map(int, Known)))), arrays(np.uint8, (5, 7)))
def test_labels_come_back_from_their_picture(tmp_path_factory, known, signal):
    path = tmp_path_factory.mktemp("labels") / "a.png"
    Labels(known, signal).write(path)
    again = Labels.read(path)
    assert (again.known == known).all() and (again.signal == signal).all()


def test_a_colour_outside_the_legend_is_refused(tmp_path):
    write_rgb(tmp_path / "a.png", np.full((4, 4, 3), (0, 0, 128), np.uint8))
    with pytest.raises(PolystainError, match=r"invalid_dataset.*legend"):
        Labels.read(tmp_path / "a.png")


def test_a_nucleus_in_a_fluorescent_cell_is_positive_and_keeps_its_low_signal():
    values = np.zeros((40, 40))
    values[10:30, 10:30], values[17:23, 17:23] = 100, 0
    labels = Labels.measured(values, 35, 1.0)
    assert (labels.known[12:28, 12:28] == Known.POSITIVE).all() and (labels.known[:8] == Known.NEGATIVE).all()
    assert labels.signal[20, 20] == 1 < labels.signal[12, 12]


def test_labels_stay_on_their_tissue_through_turning_scaling_and_pasting(tmp_path, skin, monkeypatch):
    monkeypatch.setattr(crops, "_from_any_lab", lambda rgb, *_: rgb)
    monkeypatch.setattr(crops, "_gains", lambda *_: np.ones(3))
    dark = (skin[..., 1] < 120)[..., None]
    two_tone = np.where(dark, 40, 200).repeat(3, 2).astype(np.uint8)
    data = MarkerData(
        recipe_for(write_labelled(tmp_path, two_tone, lambda he: Labels.of(1 + (he[..., 1] < 120))))
    )
    rgb, asks = crops.crops(data, 40, 64, np.random.default_rng(0))
    darkness = (255 - rgb[..., 1].reshape(40, 32, 2, 32, 2).mean((2, 4))).ravel()
    assert np.corrcoef(darkness, asks[..., Ask.POSITIVE].ravel())[0, 1] > 0.95


def test_a_marker_that_has_learned_gives_turned_maps_for_a_turned_picture(tmp_path, skin):
    data = MarkerData(recipe_for(write_labelled(tmp_path, skin, masked), more="mixed_precision = false"))
    trainer = MarkerTrainer(data, torch.device("cpu"))
    for number in range(60, 64):
        trainer.step(number, 0)
    network = torch.nn.Sequential(*map(trainer.finished, (trainer.encoder, *trainer.decoders)))
    image = torch.randn(1, 3, 64, 96)
    with torch.no_grad():
        upright, turned = (network(each).presence for each in (image, image.rot90(1, (2, 3))))
    assert (upright.rot90(1, (2, 3)) - turned).std() < 0.1 * upright.std()


def test_unknown_places_teach_nothing_and_some_pushes_only_the_likeliest():
    logits = torch.linspace(-3, 1, 100).view(1, 1, 10, 10).requires_grad_()
    asks = torch.zeros(len(Ask), 1, 1, 10, 10)
    assert presence_loss(logits, asks) == 0
    asks[Ask.SOME] = 1
    (gradient,) = torch.autograd.grad(presence_loss(logits, asks), logits)
    assert (gradient.flatten()[-15:] < 0).all() and not gradient.flatten()[:-16].any()


def test_joined_crops_part_again_in_order():
    images = torch.randn(8, 3, 6, 6)
    assert torch.equal(_parted(_joined(images)), images)


@pytest.mark.parametrize("presence", [-5.0, -0.2, 0.2, 5.0])
def test_doubt_is_never_drawn_as_a_haze_and_glass_stays_glass(skin, presence):
    rgb = skin[448:576, 544:800]
    logits = torch.full((1, 1, 64, 128), presence)
    picture = dab.compose(rgb[None], MarkerMaps(logits, 0 * logits, 0 * logits), nuclear=False)[0]
    share = brown(picture)[:64, :64].mean()
    assert share > 0.6 if presence > 0 else share == 0
    assert (picture[cv2.erode(rgb.min(2), np.ones((3, 3))) > 240] > 238).all()  # its very edge is softened


def test_a_nuclear_marker_is_drawn_on_what_the_other_kind_leaves_blue(skin):
    maps = MarkerMaps(*torch.tensor([5.0, 0, 0]).view(3, 1, 1, 1, 1).expand(3, 1, 1, 64, 64))
    around, on = (brown(dab.compose(skin[None, 448:576, 544:672], maps, kind)[0]) for kind in (False, True))
    assert 0.03 < on.mean() < 0.3 and (around & on).mean() < 0.5 * on.mean() * around.mean()


def test_a_local_mean_and_its_gradient_are_those_of_a_padded_pooling():
    x = torch.randn(2, 4, 9, 11).contiguous(memory_format=torch.channels_last).requires_grad_()
    ours, theirs = local_mean(x, 5), F.avg_pool2d(x, 5, 1, 2, count_include_pad=False)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), x)[0] for each in (ours, theirs)))


def test_no_network_or_loss_leaves_padding_to_a_pooling(tmp_path, skin, write_recipe, monkeypatch):
    """Before torch 2.14, CUDA gives that a wrong gradient."""
    pool, paddings = F.avg_pool2d, []

    def recorded(x, kernel_size, stride=None, padding=0, *more, **named):
        paddings.append(padding)
        return pool(x, kernel_size, stride, padding, *more, **named)

    monkeypatch.setattr(F, "avg_pool2d", recorded)
    losses = [
        "pooled",
        "positivity",
        "structure",
        "grid",
        "glass",
        "cycle",
        "supervised",
        "identity",
        "forward",
        "pyramid",
    ]
    train(read_recipe(write_recipe(losses="\n".join(f"{name} = 1" for name in losses))), tmp_path / "painted")
    train(recipe_for(write_labelled(tmp_path / "data", skin)), tmp_path / "markers")
    assert set(paddings) == {0}


def test_places_are_counted_by_hand():
    known = np.full((64, 64), Known.NEGATIVE)
    known[:, :32], known[48:] = Known.POSITIVE, Known.NOTHING
    truth = places.Truth.of(Labels.of(known), np.ones((64, 64), bool), by_area=False)
    is_brown, confidence = np.zeros((64, 64), bool), np.full((4, 4), 0.9, np.float32)
    is_brown[:, :13], confidence[:, 1] = True, 0.2  # 30% of 13 px reaches three columns further
    found = places.figures(places.count(is_brown, truth, confidence))
    assert [found[name] for name in ("sensitivity", "specificity", "accuracy", "AUROC")] == [0.5, 1, 0.75, 1]


def test_a_case_that_lies_in_two_folders_is_counted_once(tmp_path, skin):
    for name in ("coarse", "fine"):
        write_labelled(tmp_path / "data" / name, skin, marker="panCK")
    (found,) = evaluate("atlas", tmp_path / "data", tmp_path / "pages", EvaluateOptions()).evaluations
    assert [len(each.cases) for each in found.sets] == [3, 3]
    assert found.verdict.cases.unknown == 3


def test_of_a_scattered_marker_a_teacher_says_only_where_it_is_absent(tmp_path, skin):
    write_rgb(tmp_path / "he.png", skin[1230:1294, 420:484])
    logits = np.full((32, 32, 2), 3, np.float16)
    logits[16:] = -8
    np.savez(tmp_path / "hints.npz", logits=logits, features=np.zeros((8, 8, 1), np.uint8))
    lesson = Lesson(Source(tmp_path / "he.png", 1, "a"), (None, None), (False, True), tmp_path / "hints.npz")
    sheets, scattered = np.split(lesson.read()[1], 2, axis=2)
    assert np.median(sheets[:15, :, Ask.POSITIVE]) > 150
    assert scattered[..., Ask.POSITIVE].max() == np.median(scattered[:15, :, Ask.NEGATIVE]) == 0
    assert scattered[17:, :, Ask.NEGATIVE].min() == 255


@pytest.mark.slow
@pytest.mark.parametrize("label", [masked, dotted, fluorescent, partial])
def test_each_kind_of_label_teaches_a_stain_that_is_right_on_other_tissue(tmp_path, skin, label):
    bundle = train(recipe_for(write_labelled(tmp_path / "data", skin, label), steps=400), tmp_path / "run")
    done = evaluate(
        bundle.folder, write_labelled(tmp_path / "truth", skin), tmp_path / "pages", EvaluateOptions()
    )
    assert done.evaluations[0].mean["model"]["accuracy"].value > (0.75 if label is partial else 0.85)
    assert "Balanced accuracy" in bundle.card and "row " not in bundle.card
    assert json.loads((tmp_path / "pages/CK/figures.json").read_text())["sets"][0]["cases"][0][
        "case"
    ].startswith("row")


@pytest.mark.slow
def test_a_run_with_a_teacher_resumes_to_the_same_bundle_and_stains_without_it(tmp_path, skin):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(hidden_size=32, num_hidden_layers=4, num_attention_heads=2)).save_pretrained(
        tmp_path / "dino"
    )
    recipe = recipe_for(
        write_labelled(tmp_path / "data", skin, dotted),
        4,
        f"teacher = {{ model = '{tmp_path}/dino', steps = 4 }}",
    )
    for stage in ("training the teacher", "labelling", "training"):

        def stop(now, share, stage=stage):
            if now == stage and share > 0.6:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            train(recipe, tmp_path / "broken", resume=True, progress=stop)
    bundle = train(recipe, tmp_path / "broken", resume=True)
    assert bundle.sha256 == train(recipe, tmp_path / "whole").sha256
    assert "HE/features" in (tmp_path / "whole" / "losses.csv").read_text()
    result = Stainer(bundle.folder).examine_array(skin[400:600, 500:700], ["CK"], mpp=1.0)["CK"]
    assert result.report.confidence_basis == ("realism", "predicted_error", "input_qc")


@pytest.mark.slow
def test_examples_that_other_processes_made_give_the_same_bundle(tmp_path, skin, monkeypatch):
    recipe = recipe_for(write_labelled(tmp_path / "data", skin), 3)
    alone = train(recipe, tmp_path / "alone", device="cpu")
    for module in ("markers.crops", "qc.training"):
        monkeypatch.setattr(f"polystain.training.{module}.spare_cores", lambda device: 2)
    assert train(recipe, tmp_path / "helped", device="cpu").sha256 == alone.sha256


def test_a_marker_without_labels_is_refused_by_name(tmp_path, skin):
    with pytest.raises(PolystainError, match=r"invalid_dataset.*labels of CK"):
        train(recipe_for(write_labelled(tmp_path / "data", skin, marker="other")), tmp_path / "run")
