"""From trained networks to a calibrated bundle."""

import shutil
from pathlib import Path

import torch

from polystain.outputs.atomic import atomic
from polystain.plan import Progress
from polystain.training.batches import StainData
from polystain.training.input_calibration import calibrate_input
from polystain.training.input_training import train_input_discriminator
from polystain.training.stain_trust import StainCalibrator
from polystain.training.trainer import Trainer, seeded
from polystain_models.bundle import Bundle
from polystain_models.manifest import Manifest, Stain
from polystain_models.networks.base import Discriminator, Encoder
from polystain_models.networks.registry import ARCHITECTURES
from polystain_models.weights import new_bundle, save_part, write_manifest

INPUT_CHECKPOINT = "input_discriminator.pt"


def export(trainer: Trainer, base: Bundle | None, folder: Path, progress: Progress) -> None:
    """With a `base`, its files and calibration are copied unchanged, so its stains stay bit for bit the same."""
    recipe, encoder = trainer.recipe, trainer.he.finished(trainer.encoder)
    with new_bundle(folder) as draft:
        if base:
            for part in base.manifest.parts():
                shutil.copyfile(base.folder / part.file, draft / part.file)
            shared = dict(base.manifest)
        else:
            shape = ARCHITECTURES[recipe.architecture]
            discriminator = _input_discriminator(trainer, folder.parent / INPUT_CHECKPOINT, progress)
            shared = {
                "architecture": recipe.architecture,
                "trained": True,
                "mpp": recipe.mpp,
                "window_px": shape.window_px,
                "lattice_px": shape.lattice_px,
                "halo_px": shape.halo_px,
                "encoder": save_part(draft, "encoder", encoder),
                "he_decoder": save_part(draft, "he_decoder", trainer.he.finished(trainer.he.decoder)),
                "he_discriminator": save_part(draft, "he_discriminator", discriminator),
                "calibration": calibrate_input(discriminator, recipe, trainer.data, trainer.device),
                "stains": (),
            }
        stains = list(shared["stains"])
        for done, data in enumerate(trainer.data.stains):
            progress("calibrating", done / len(trainer.data.stains))
            stains.append(_stain(trainer, encoder, data, draft))
        manifest = Manifest.parse(shared | {"name": recipe.name, "version": recipe.version, "stains": stains})
        write_manifest(draft, manifest, _card(trainer, manifest, base))


def _input_discriminator(trainer: Trainer, checkpoint: Path, progress: Progress) -> Discriminator:
    he, recipe = trainer.he, trainer.recipe
    network = he.finished(he.discriminator)
    if checkpoint.exists():
        network.load_state_dict(torch.load(checkpoint, trainer.device, weights_only=True))
    else:
        train_input_discriminator(
            network, recipe, trainer.data, trainer.device, lambda share: progress("training QC", share)
        )
        with atomic(checkpoint) as temporary:
            torch.save(network.state_dict(), temporary)
    return network


def _stain(trainer: Trainer, encoder: Encoder, data: StainData, draft: Path) -> Stain:
    name = data.stain.name
    domain = trainer.stains[name]
    decoder, discriminator = domain.finished(domain.decoder), domain.finished(domain.discriminator)
    seeded(trainer.recipe.seed)
    trust = StainCalibrator(data, trainer.data, encoder, decoder, discriminator, trainer.device).calibrate()
    return Stain(
        name=name,
        kind=data.stain.kind,
        decoder=save_part(draft, f"{name}.decoder", decoder),
        discriminator=save_part(draft, f"{name}.discriminator", discriminator),
        error_head=trust.error_head and save_part(draft, f"{name}.error_head", trust.error_head),
        familiarity_head=trust.familiarity_head
        and save_part(draft, f"{name}.familiarity_head", trust.familiarity_head),
        glass_rgb=data.glass_rgb,
        calibration=trust.calibration,
    )


def _card(trainer: Trainer, manifest: Manifest, base: Bundle | None) -> str:
    lines = [
        f"# {manifest.name}, version {manifest.version}",
        "",
        trainer.recipe.card.strip() or "Its stains are computed from the H&E, and are **not for diagnosis**.",
        "",
        "## Training",
        "",
        f"Architecture `{manifest.architecture}`, at {manifest.mpp:g} µm/px.",
        "",
        "| Stain | Kind | Cases | Pairs | H&E patches | Stained patches |",
        "|---|---|---|---|---|---|",
    ]
    for data in trainer.data.stains:
        train = data.train
        counts = (
            len({each.case for each in train.stained}),
            len(data.pairs),
            len(train.he),
            len(train.stained),
        )
        lines.append(f"| {data.stain.name} | {data.stain.kind} | {' | '.join(map(str, counts))} |")
    if base:
        lines += ["", "The encoder and the other stains are unchanged from the model below.", ""]
        lines += [f"> {line}".rstrip() for line in base.card.splitlines()]
    return "\n".join(lines) + "\n"
