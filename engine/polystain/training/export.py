"""From trained networks to a calibrated bundle."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from polystain.datasets.layout import read_patch_set
from polystain.plan import Progress
from polystain.training.calibration.adapting import adapt_input
from polystain.training.calibration.input_qc import calibrate_input
from polystain.training.calibration.spans import measure_input
from polystain.training.calibration.standing import with_standings
from polystain.training.loop import Schedule, learn
from polystain.training.optimising import finished, seeded
from polystain.training.palette import Palette
from polystain.training.qc.training import InputTrainer, ScaleTrainer
from polystain.training.recipe import Run
from polystain.training.sources import Pictures, by_case
from polystain_models.bundle import Bundle
from polystain_models.manifest import Manifest, Part, Stain, same_name
from polystain_models.networks.base import Decoder, Discriminator, Encoder, Network
from polystain_models.networks.compact import ScaleGauge
from polystain_models.networks.registry import ARCHITECTURES
from polystain_models.weights import new_bundle, save_part, write_manifest

GAUGED_CASES = 20
"""With fewer, a scale gauge would take another organ's larger cells for a wrong scale."""

Save = Callable[[str, Network], Part]
"""Takes a network's role."""


@dataclass(frozen=True)
class Shared:
    """The networks that all the stains of a new model have in common."""

    encoder: Encoder
    he_decoder: Decoder
    he_discriminator: Discriminator | None
    """Where the stains' losses have already begun to train it."""
    corrects_lamp: bool


@dataclass(frozen=True)
class Trained:
    """What a trainer hands over."""

    recipe: Run
    pictures: Pictures
    device: torch.device
    shared: Shared | None = None
    stains: Callable[[Save, Progress], Sequence[Stain]] = lambda save, progress: ()
    data_table: Sequence[str] = ()
    """For the card: what each stain learned from."""


def export(trained: Trained, base: Bundle | None, folder: Path, progress: Progress) -> None:
    recipe = trained.recipe
    with new_bundle(folder) as draft:
        save = partial(save_part, draft)
        made = trained.stains(save, progress)
        fields = (
            _on_base(trained, base, made, draft, progress)
            if base
            else _anew(trained, made, folder.parent, save, progress)
        )
        fields |= {"name": recipe.name, "version": recipe.version} | _slides(recipe, base)
        manifest = Manifest.parse(fields)
        write_manifest(draft, manifest, "")
        manifest = with_standings(Bundle.open(draft), recipe, trained.device, progress)
        write_manifest(draft, manifest, _card(trained, manifest, base))


def _anew(
    trained: Trained, made: Sequence[Stain], run: Path, save: Save, progress: Progress
) -> dict[str, Any]:
    recipe, shared, shape = trained.recipe, trained.shared, ARCHITECTURES[trained.recipe.architecture]
    assert shared
    return {
        "architecture": recipe.architecture,
        "trained": True,
        "mpp": recipe.mpp,
        "window_px": shape.window_px,
        "lattice_px": shape.lattice_px,
        "halo_px": shape.halo_px,
        "corrects_lamp": shared.corrects_lamp,
        "encoder": save("encoder", shared.encoder),
        "he_decoder": save("he_decoder", shared.he_decoder),
        "stains": made,
    } | _input_qc(trained, shared.he_discriminator, run, save, progress)


def _on_base(
    trained: Trained, base: Bundle, made: Sequence[Stain], draft: Path, progress: Progress
) -> dict[str, Any]:
    """A stain takes the place of the base's of that name. The others' files are copied, so their pictures stay
    bit for bit the same."""
    stains = {same_name(stain.name): stain for stain in base.manifest.stains}
    for stain in made:
        name = stains.get(same_name(stain.name), stain).name
        stains[same_name(name)] = stain.model_copy(update={"name": name})
    progress("adapting QC", 0)
    discriminator, calibration = adapt_input(base, trained.recipe, trained.pictures, trained.device)
    changed = {
        "he_discriminator": save_part(draft, "he_discriminator", discriminator),
        "calibration": calibration,
    }
    manifest = base.manifest.model_copy(update=changed | {"stains": tuple(stains.values())})
    for part in manifest.parts():
        if not (draft / part.file).exists():
            shutil.copyfile(base.folder / part.file, draft / part.file)
    return {key: value for key, value in manifest if key != "format_version"}


def _slides(recipe: Run, base: Bundle | None) -> dict[str, list[str]]:
    """The fingerprints that the bundle remembers."""
    trained, held_out = (
        (set(base.manifest.trained_on), set(base.manifest.calibrated_on)) if base else (set(), set())
    )
    for patches in map(read_patch_set, (*recipe.folders, *recipe.further_he)):
        trained |= patches.notes.slides_of(patches.train) | {patches.notes.fingerprint or ""}
        held_out |= patches.notes.slides_of(patches.val)
    return {"trained_on": sorted(trained - {""}), "calibrated_on": sorted(held_out - trained)}


def _input_qc(
    trained: Trained, begun: Discriminator | None, run: Path, save: Save, progress: Progress
) -> dict[str, Any]:
    """The manifest's fields for it."""
    recipe, pictures, device = trained.recipe, trained.pictures, trained.device
    seeded(recipe.seed)
    palette = Palette(pictures.he.sources)
    discriminator = begun or ARCHITECTURES[recipe.architecture].he_discriminator()
    if not begun:
        palette.adopt(discriminator)
    gauged = len(by_case(pictures.he.sources)) >= GAUGED_CASES
    gauge = ScaleGauge() if gauged and recipe.input_steps else None
    for name, trainer, network in (("QC", InputTrainer, discriminator), ("scale", ScaleTrainer, gauge)):
        if network and recipe.input_steps:
            steps = recipe.input_steps
            schedule = Schedule(steps, 4 * recipe.checkpoint_every, f"{steps} steps, seed {recipe.seed}")
            learner = trainer(network, recipe, pictures, device)
            with closing(learner.batches):
                learn(
                    learner, schedule, run / f"{name.lower()}-{steps}", partial(progress, f"training {name}")
                )
    discriminator = finished(discriminator.to(device), [], [])
    if not begun:  # painted stains run in floats, and their QC may as well
        measure_input(discriminator, gauge, pictures, recipe.seed)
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
        lines += [
            "",
            "It was adapted from the model below, whose other stains are unchanged. The figures are that model's.",
            "",
        ]
        lines += [f"> {line}".rstrip() for line in base.card.splitlines()]
    return "\n".join(lines) + "\n"
