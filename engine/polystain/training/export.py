"""From trained networks to a calibrated bundle."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from polystain.plan import Progress
from polystain.training.calibration.input_qc import calibrate_input
from polystain.training.loop import Schedule, learn
from polystain.training.optimising import finished, seeded
from polystain.training.palette import Palette
from polystain.training.qc.training import InputTrainer, ScaleTrainer
from polystain.training.recipe import Run
from polystain.training.sources import Pictures, by_case
from polystain_models.bundle import Bundle
from polystain_models.manifest import Manifest, Part, Stain
from polystain_models.networks.base import Decoder, Discriminator, Encoder, Network
from polystain_models.networks.compact import ScaleGauge
from polystain_models.networks.registry import ARCHITECTURES
from polystain_models.weights import new_bundle, save_part, write_manifest

GAUGED_CASES = 20
"""With fewer, a scale gauge would take another organ's larger cells for a wrong scale."""

Save = Callable[[str, Network], Part]
"""Takes a network's role."""


@dataclass(frozen=True)
class Trained:
    """What a trainer hands over."""

    recipe: Run
    pictures: Pictures
    encoder: Encoder
    he_decoder: Decoder
    he_discriminator: Discriminator | None
    """Where the stains' losses have already begun to train it."""
    corrects_lamp: bool
    stains: Callable[[Save, Progress], Sequence[Stain]]
    data_table: list[str]
    """For the card: what each stain learned from."""


def export(trained: Trained, base: Bundle | None, folder: Path, progress: Progress) -> None:
    """With a `base`, its files and calibration are copied unchanged, so its stains stay bit for bit the same."""
    recipe = trained.recipe
    with new_bundle(folder) as draft:
        save = partial(save_part, draft)
        if base:
            for part in base.manifest.parts():
                shutil.copyfile(base.folder / part.file, draft / part.file)
            shared = {key: value for key, value in base.manifest if key != "format_version"}
        else:
            shape = ARCHITECTURES[recipe.architecture]
            shared = {
                "architecture": recipe.architecture,
                "trained": True,
                "mpp": recipe.mpp,
                "window_px": shape.window_px,
                "lattice_px": shape.lattice_px,
                "halo_px": shape.halo_px,
                "corrects_lamp": trained.corrects_lamp,
                "encoder": save("encoder", trained.encoder),
                "he_decoder": save("he_decoder", trained.he_decoder),
                "stains": (),
            } | _input_qc(trained, folder.parent, save, progress)
        stains = [*shared["stains"], *trained.stains(save, progress)]
        manifest = Manifest.parse(shared | {"name": recipe.name, "version": recipe.version, "stains": stains})
        write_manifest(draft, manifest, _card(trained, manifest, base))


def _input_qc(trained: Trained, run: Path, save: Save, progress: Progress) -> dict[str, Any]:
    """The manifest's fields for it."""
    recipe, pictures, device = trained.recipe, trained.pictures, next(trained.encoder.parameters()).device
    seeded(recipe.seed)
    palette = Palette(pictures.he.sources)
    discriminator = trained.he_discriminator or ARCHITECTURES[recipe.architecture].he_discriminator()
    if not trained.he_discriminator:
        palette.adopt(discriminator)
    gauged = len(by_case(pictures.he.sources)) >= GAUGED_CASES
    gauge = ScaleGauge() if gauged and recipe.input_steps else None
    for name, trainer, network in (("QC", InputTrainer, discriminator), ("scale", ScaleTrainer, gauge)):
        if network and recipe.input_steps:
            steps = recipe.input_steps
            schedule = Schedule(steps, 4 * recipe.checkpoint_every, f"{steps} steps, seed {recipe.seed}")
            learner = trainer(network, recipe, pictures, device)
            learn(learner, schedule, run / f"{name.lower()}-{steps}", partial(progress, f"training {name}"))
    discriminator = finished(discriminator.to(device), [], [])
    return {
        "he_discriminator": save("he_discriminator", discriminator),
        "scale_gauge": gauge and save("scale_gauge", gauge),
        "calibration": calibrate_input(discriminator, gauge, recipe, pictures.held_out_he.sources),
    }


def _card(trained: Trained, manifest: Manifest, base: Bundle | None) -> str:
    lines = [
        f"# {manifest.name}, version {manifest.version}",
        "",
        trained.recipe.card.strip() or "Its stains are computed from the H&E, and are **not for diagnosis**.",
        "",
        "## Training",
        "",
        f"Architecture `{manifest.architecture}`, at {manifest.mpp:g} µm/px.",
        "",
        *trained.data_table,
    ]
    if base:
        lines += ["", "The other stains are unchanged from the model below.", ""]
        lines += [f"> {line}".rstrip() for line in base.card.splitlines()]
    return "\n".join(lines) + "\n"
