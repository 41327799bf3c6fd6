import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from polystain import PolystainError, Stainer
from polystain.datasets.layout import read_rgb
from polystain.evaluation.evaluate import evaluate
from polystain.evaluation.options import EvaluateOptions
from polystain.training.generators.batches import Data
from polystain.training.generators.trainer import Trainer
from polystain.training.muon import Muon
from polystain.training.optimising import seeded
from polystain.training.recipe import read_recipe
from polystain.training.run import train
from tests.data import ROOT

CPU = torch.device("cpu")
MULTI_STAINING = "cycle = 10\nsupervised = 10\nidentity = 1\nlatent = 1\nforward = 1\nmasks = true"
ASP = (
    'patch_nce = 10\nsupervised_nce = 10\npyramid = 10\nadaptive = { schedule = "linear", weight = "linear" }'
)


def trainer_for(path):
    recipe = read_recipe(path)
    return Trainer(recipe, Data(recipe), CPU)


def weights(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()])


@pytest.mark.slow
def test_training_learns_a_paired_stain(write_recipe, patches, tmp_path):
    recipe = write_recipe(
        "colour_jitter = 0\nreconstruction = 0", "adversarial = 0\nsupervised = 10", steps=250
    )
    bundle = train(read_recipe(recipe), tmp_path / "run")
    he, real = (read_rgb(patches / "brown" / f"val{side}" / "4.png") for side in "AB")
    virtual = Stainer(bundle.folder).stain_array(he, ["brown"], mpp=1.0, qc="warn")["brown"]
    assert np.abs(virtual - real.astype(int)).mean() < 0.5 * np.abs(he - real.astype(int)).mean()
    assert {"losses.csv", "losses.svg", "samples"} <= {file.name for file in (tmp_path / "run").iterdir()}


@pytest.mark.parametrize(
    ("architecture", "losses", "terms"),
    [
        ("compact", MULTI_STAINING, {"cycle", "supervised", "identity", "latent", "forward"}),
        ("compact", ASP, {"patch_nce", "supervised_nce", "pyramid"}),
        pytest.param("paper", "cycle = 10\nmasks = true", {"cycle"}, marks=pytest.mark.slow),
        pytest.param("asp", ASP, {"patch_nce", "supervised_nce", "pyramid"}, marks=pytest.mark.slow),
    ],
)
def test_the_recipe_picks_the_losses_and_a_run_mixes_paired_and_unpaired_batches(
    write_recipe, architecture, losses, terms
):
    settings = (
        f'architecture = "{architecture}"\nreconstruction = 0\noptimiser = "adam"\nlearning_rate = 2e-4'
    )
    trainer = trainer_for(write_recipe(settings, losses, tile_px=96))
    steps = []
    for share in (1, 0):
        trainer.data.stains[0].paired_share = share
        steps.append({name.split("/")[1] for name in trainer.step(share, 0.5)})
    assert steps[0] == terms | {"adversarial", "discriminator"}
    assert steps[1] == steps[0] - {"supervised", "supervised_nce", "pyramid"}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["paper", "asp"])
def test_the_papers_architectures_train_to_a_bundle_that_stains(
    write_recipe, patches, tmp_path, architecture
):
    settings = f'architecture = "{architecture}"\noptimiser = "adam"\nspectral_norm = "all"'
    bundle = train(read_recipe(write_recipe(settings, "pyramid = 1", steps=1, tile_px=96)), tmp_path / "run")
    he = read_rgb(patches / "brown" / "valA" / "4.png")
    result = Stainer(bundle.folder).examine_array(he, ["brown"], mpp=1.0)["brown"]
    assert result.image.shape == he.shape
    assert result.report.confidence_basis == ("realism", "predicted_error", "input_qc")


def test_he_regularisation_moves_only_the_he_encoder_and_decoder(write_recipe):
    trainer = trainer_for(write_recipe(losses="cycle = 10", stains=("brown", "blue")))
    networks = [trainer.encoder, trainer.he.decoder, trainer.he.discriminator, *trainer.stains.values()]
    before = list(map(weights, networks))
    trainer._regularise_he(seeded(0), seeded(1), 0.0)
    moved = [not torch.equal(old, weights(network)) for old, network in zip(before, networks, strict=True)]
    assert moved == [True, True, False, False, False]


def test_folding_the_palette_and_spectral_norm_keeps_the_function(write_recipe):
    trainer = trainer_for(write_recipe('average = 0\nspectral_norm = "all"'))
    trainer.step(0, 0.0)
    domain, image = trainer.stains["brown"].eval(), torch.rand(1, 3, 64, 64) * 2 - 1
    features = trainer.he.eval().encoder(image)
    torch.testing.assert_close(trainer.he.finished(trainer.encoder)(image), features, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(
        domain.finished(domain.decoder)(features), domain.decoder(features), atol=1e-4, rtol=1e-3
    )
    torch.testing.assert_close(
        domain.finished(domain.discriminator)(image), domain.discriminator(image), atol=1e-4, rtol=1e-3
    )


def test_a_resumed_run_gives_the_same_bundle_as_an_unbroken_one(write_recipe, tmp_path):
    settings = "checkpoint_every = 2\nhistory = 2\nhe_regularisation_every = 2"
    recipe = read_recipe(write_recipe(settings, "cycle = 10\npatch_nce = 1", steps=4))

    def stop(stage, share):
        if share > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "broken", progress=stop)
    with pytest.raises(PolystainError, match="--resume"):
        train(recipe, tmp_path / "broken")
    with pytest.raises(PolystainError, match="another recipe"):
        train(recipe.model_copy(update={"seed": 1}), tmp_path / "broken", resume=True)
    assert train(recipe, tmp_path / "broken", resume=True).sha256 == train(recipe, tmp_path / "whole").sha256


def test_resuming_applies_changed_trust_settings_or_says_why_not(write_recipe, tmp_path):
    recipe = read_recipe(write_recipe())
    first = train(recipe, tmp_path / "run")
    assert train(recipe, tmp_path / "run", resume=True).sha256 == first.sha256
    changed = recipe.model_copy(update={"trust": recipe.trust.model_copy(update={"input_steps": 2})})
    with pytest.raises(PolystainError, match="move it away"):
        train(changed, tmp_path / "run", resume=True)
    shutil.rmtree(first.folder)
    second = train(changed, tmp_path / "run", resume=True).manifest
    assert second.encoder == first.manifest.encoder
    assert second.he_discriminator != first.manifest.he_discriminator


def test_the_bundle_records_what_counts_as_wrong(write_recipe, tmp_path):
    path = write_recipe()
    path.write_text(path.read_text() + 'error = "colour"\n')
    bundle = train(read_recipe(path), tmp_path / "run")
    (found,) = evaluate(
        bundle.folder, read_recipe(path).stains[0].data, tmp_path, EvaluateOptions(max_crops=0)
    ).evaluations
    assert found.judged_by == "colour"


def test_adding_a_stain_leaves_the_others_bit_for_bit(write_recipe, patches, tmp_path):
    base = Stainer("atlas").bundle
    recipe = read_recipe(write_recipe(f'further_he = ["{patches / "blue"}"]', "cycle = 10\npooled = 4"))
    grown = train(recipe, tmp_path / "run", base)
    he = read_rgb(patches / "brown" / "valA" / "4.png")
    old, new = (Stainer(each.folder).examine_array(he, ["panCK"], mpp=1.0)["panCK"] for each in (base, grown))
    assert (old.image == new.image).all()
    assert (old.confidence == new.confidence).all()
    assert grown.manifest.stains[:-1] == base.manifest.stains
    assert grown.manifest.stains[-1].familiarity_head


@pytest.mark.slow
def test_two_processes_under_torchrun_hold_the_same_weights_from_different_tiles(write_recipe, tmp_path):
    script = tmp_path / "each.py"
    script.write_text(
        "import os, sys, torch\n"
        "from polystain.training.generators.trainer import Trainer\n"
        "from polystain_app.cli.main import main\n"
        "step = Trainer.step\n"
        "def recorded(self, *arguments):\n"
        "    losses = step(self, *arguments)\n"
        f"    torch.save((losses, list(self.stains['brown'].parameters())), f'{tmp_path}/{{self.rank}}.pt')\n"
        "    return losses\n"
        "Trainer.step = recorded\n"
        "main()\n"
    )
    launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
    launch += " --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    command = [
        sys.executable,
        *launch.split(),
        script,
        "train",
        write_recipe(steps=3),
        "-o",
        tmp_path / "run",
    ]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    (first_losses, first), (second_losses, second) = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    assert first_losses != second_losses
    assert all(map(torch.equal, first, second, strict=True))
    assert Stainer(tmp_path / "run" / "bundle").bundle.manifest.trained


@pytest.mark.parametrize(
    ("settings", "losses", "message"),
    [
        ("sead = 1", "", "sead"),
        ("", "cylce = 1", "cylce"),
        ('architecture = "unet"', "", "compact"),
        ("=", "", "TOML"),
    ],
)
def test_a_faulty_recipe_is_refused_by_name(write_recipe, settings, losses, message):
    with pytest.raises(PolystainError, match=f"invalid_recipe.*{message}"):
        read_recipe(write_recipe(settings, losses))


@pytest.mark.parametrize(
    "path", sorted((ROOT / "models" / "recipes").glob("*.toml")), ids=lambda path: path.name
)
def test_the_shipped_recipes_are_valid(path):
    assert read_recipe(path).stain_names


def test_muon_steps_along_the_orthogonal_factor_of_the_gradient():
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.zeros(8, 4, 3, 3))
    weight.grad = torch.randn_like(weight) * torch.logspace(-1, 0, 8).view(8, 1, 1, 1)
    left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
    Muon([weight], 1.0, (0.9, 0.99), torch.float32).step()
    assert torch.cosine_similarity(-weight.flatten(), (left @ right).flatten(), dim=0) > 0.95
