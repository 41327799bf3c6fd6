"""One training run, in one folder: checkpoints, curves and samples on the way, and `bundle/` at the end."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import distributed

from polystain.device import choose_device
from polystain.plan import Progress
from polystain.training.export import Trained, export
from polystain.training.loop import CHECKPOINT, Schedule
from polystain.training.monitor import ProgressLog
from polystain.training.optimising import rank
from polystain.training.recipe import InputRecipe, MarkerRecipe, Recipe, Run
from polystain.training.run_markers import train_markers
from polystain.training.run_painted import train_painted
from polystain.training.sources import Pictures
from polystain_models.bundle import Bundle
from polystain_models.errors import PolystainError

BUNDLE, LOG = "bundle", "train.log"
FINE_TUNING_RATE = 5e-4
EXPORTED = "exported-recipe.json"
_AFTER_TRAINING = {"name", "version", "card", "trust"}
"""A resumed run may change these, since no step of the stains' training depends on them."""


def train(
    recipe: Run,
    folder: Path,
    base: Bundle | None = None,
    resume: bool = False,
    device: str = "auto",
    progress: Progress = lambda stage, share: None,
    tell: Callable[[str], None] = lambda line: None,
) -> Bundle | None:
    """Under torchrun every process trains, and only the first writes files and returns the bundle. `tell` gets
    the lines of the log."""
    if not resume and (any(folder.rglob(CHECKPOINT)) or (folder / BUNDLE).exists()):
        raise PolystainError(
            "invalid_field", f"{folder} already holds a run; add --resume, or choose another folder"
        )
    if base:
        recipe = _on_base(recipe, base)
    elif isinstance(recipe, InputRecipe):
        raise PolystainError(
            "invalid_recipe",
            "the recipe has no stain, so give the model whose QC it adapts, as in --from atlas",
        )
    if not rank():
        progress = ProgressLog(folder / LOG, progress, tell)
    whole = _identity(recipe, base, set())
    if (folder / BUNDLE).exists():
        if not (folder / EXPORTED).exists() or (folder / EXPORTED).read_text("utf-8") != whole:
            raise PolystainError(
                "invalid_recipe",
                f"{folder / BUNDLE} was made with another recipe or base model; move it away, and --resume again",
            )
        return Bundle.open(folder / BUNDLE)
    schedule = Schedule(
        recipe.steps, recipe.checkpoint_every, _identity(recipe, base, _AFTER_TRAINING), recipe.minutes
    )
    with _team(recipe, device) as chosen:
        if isinstance(recipe, MarkerRecipe):
            trained = train_markers(recipe, base, schedule, folder, chosen, progress)
        elif isinstance(recipe, Recipe):
            trained = train_painted(recipe, base, schedule, folder, chosen, progress)
        else:
            trained = Trained(recipe, Pictures.of([], [], recipe), chosen)
        if rank():
            return None
    folder.mkdir(parents=True, exist_ok=True)
    (folder / EXPORTED).write_text(whole, "utf-8")
    export(trained, base, folder / BUNDLE, progress)
    progress("done", 1)
    return Bundle.open(folder / BUNDLE)


def _identity(recipe: Run, base: Bundle | None, without: set[str]) -> str:
    fields = recipe.model_dump_json(exclude=without | {"checkpoint_every"}, exclude_defaults=True)
    return fields + (base.sha256 if base else "")


def _on_base(recipe: Run, base: Bundle) -> Run:
    """Networks that have learned already go on more slowly, unless the recipe says otherwise."""
    manifest = base.manifest
    faults = {
        "has no trained H&E encoder, decoder and discriminator to build on": not (
            manifest.trained and manifest.encoder and manifest.he_decoder and manifest.he_discriminator
        ),
        f"needs architecture = {manifest.architecture!r} in the recipe": manifest.architecture
        != recipe.architecture,
        f"needs mpp = {manifest.mpp:g} in the recipe": manifest.mpp != recipe.mpp,
        "has the recipe's name and version; give the new model its own": (manifest.name, manifest.version)
        == (recipe.name, recipe.version),
    }
    for fault, found in faults.items():
        if found:
            raise PolystainError("invalid_recipe", f"--from: model {manifest.name} {fault}")
    known = [manifest.stain_called(name) for name in recipe.stain_names]
    learned = isinstance(recipe, MarkerRecipe) or all(stain and not stain.is_marker for stain in known)
    if learned and "learning_rate" not in recipe.model_fields_set:
        return recipe.model_copy(update={"learning_rate": FINE_TUNING_RATE})
    return recipe


@contextmanager
def _team(recipe: Run, name: str) -> Iterator[torch.device]:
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
