"""One training run, in one folder: checkpoints, curves and samples on the way, and `bundle/` at the end."""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import distributed

from polystain.device import choose_device
from polystain.outputs.atomic import atomic
from polystain.plan import Progress
from polystain.training.batches import Data
from polystain.training.export import export
from polystain.training.monitor import LossLog, write_samples
from polystain.training.recipe import Recipe
from polystain.training.trainer import Trainer
from polystain_models.bundle import Bundle
from polystain_models.errors import PolystainError

CHECKPOINT = "checkpoint.pt"
BUNDLE = "bundle"


def train(
    recipe: Recipe,
    folder: Path,
    base: Bundle | None = None,
    resume: bool = False,
    device: str = "auto",
    progress: Progress = lambda stage, share: None,
) -> Bundle | None:
    """Under torchrun every process trains, and only the first writes files and returns the bundle."""
    if not resume and ((folder / CHECKPOINT).exists() or (folder / BUNDLE).exists()):
        raise PolystainError(
            "invalid_field", f"{folder} already holds a run; add --resume, or choose another folder"
        )
    if base:
        _check_base(recipe, base)
    data = Data(recipe)
    with _team(recipe, device) as chosen:
        trainer = Trainer(recipe, data, chosen, base)
        _train_generators(trainer, folder, base, progress)
    if trainer.rank:
        return None
    if not (folder / BUNDLE).exists():
        export(trainer, base, folder / BUNDLE, progress)
    return Bundle.open(folder / BUNDLE)


def _train_generators(trainer: Trainer, folder: Path, base: Bundle | None, progress: Progress) -> None:
    recipe = trainer.recipe
    identity = _identity(recipe, base.sha256 if base else "")
    step, spent_s, log = 0, 0.0, LossLog([])
    if (folder / CHECKPOINT).exists():
        state = torch.load(folder / CHECKPOINT, "cpu", weights_only=True)
        # Read as a recipe, so that a field which it doesn't name has its default.
        fields, end = json.JSONDecoder().raw_decode(state["identity"])
        earlier = Recipe.parse(fields | {"name": recipe.name}, "invalid_recipe")
        if _identity(earlier, state["identity"][end:]) != identity:
            raise PolystainError("invalid_recipe", f"{folder} was started with another recipe or base model")
        trainer.restore(state["trainer"])
        step, spent_s, log = state["step"], state["spent_s"], LossLog(state["log"])

    def share_done() -> float:
        return max(step / recipe.steps, spent_s / (60 * recipe.minutes) if recipe.minutes else 0)

    while share_done() < 1:
        started = time.process_time()
        losses = trainer.step(step, share_done())
        if not all(map(math.isfinite, losses.values())):
            raise PolystainError(
                "training_diverged", f"a loss is not finite at step {step}; lower learning_rate"
            )
        step, spent_s = step + 1, spent_s + time.process_time() - started
        save = step % recipe.checkpoint_every == 0 or share_done() >= 1
        log.add(step, losses, close=save)
        if save:
            state = {
                "identity": identity,
                "step": step,
                "spent_s": spent_s,
                "log": log.rows,
                "trainer": trainer.checkpoint(),
            }
            if not trainer.rank:
                folder.mkdir(parents=True, exist_ok=True)
                with atomic(folder / CHECKPOINT) as temporary:
                    torch.save(state, temporary)
                log.write(folder)
                write_samples(trainer, folder / "samples" / f"{step:07}.jpg")
        progress("training", min(share_done(), 1))


def _identity(recipe: Recipe, base_sha256: str) -> str:
    """What a resumed run must share with the one that it continues."""
    return (
        recipe.model_dump_json(exclude={"name", "version", "card", "trust", "checkpoint_every"}) + base_sha256
    )


def _check_base(recipe: Recipe, base: Bundle) -> None:
    manifest = base.manifest
    known = {stain.name.casefold() for stain in manifest.stains}
    faults = {
        "has no trained H&E encoder, decoder and discriminator to build on": not (
            manifest.trained and manifest.encoder and manifest.he_decoder and manifest.he_discriminator
        ),
        f"needs architecture = {manifest.architecture!r} in the recipe": manifest.architecture
        != recipe.architecture,
        f"needs mpp = {manifest.mpp:g} in the recipe": manifest.mpp != recipe.mpp,
        "already has one of the recipe's stains": any(
            each.name.casefold() in known for each in recipe.stains
        ),
    }
    for fault, found in faults.items():
        if found:
            raise PolystainError("invalid_recipe", f"--from: model {manifest.name} {fault}")


@contextmanager
def _team(recipe: Recipe, name: str) -> Iterator[torch.device]:
    """This process's device, inside torchrun's process group if there is one."""
    device = choose_device(name)
    if not distributed.is_torchelastic_launched():
        yield device
        return
    if recipe.minutes:
        raise PolystainError(
            "invalid_recipe", "minutes: processes would stop at different steps; use steps alone"
        )
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()
