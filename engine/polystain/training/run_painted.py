"""A run of painted stains."""

from functools import partial
from pathlib import Path

import torch

from polystain.plan import Progress
from polystain.training.calibration.stain_trust import StainCalibrator
from polystain.training.export import Save, Shared, Trained
from polystain.training.generators.batches import Data, StainData
from polystain.training.generators.samples import samples
from polystain.training.generators.trainer import Trainer
from polystain.training.loop import Schedule, learn
from polystain.training.optimising import seeded
from polystain.training.recipe import Recipe
from polystain_models.bundle import Bundle
from polystain_models.manifest import Stain
from polystain_models.networks.base import Encoder


def train_painted(
    recipe: Recipe,
    base: Bundle | None,
    schedule: Schedule,
    folder: Path,
    device: torch.device,
    progress: Progress,
) -> Trained:
    trainer = Trainer(recipe, Data(recipe), device, base)
    learn(trainer, schedule, folder, partial(progress, "training"), partial(samples, trainer))
    he, own = trainer.he, trainer.data.stains
    encoder = he.finished(trainer.encoder)

    def stains(save: Save, progress: Progress) -> list[Stain]:
        made = []
        for done, data in enumerate(own):
            progress("calibrating", done / len(own))
            made.append(_stain(trainer, encoder, data, save))
        return made

    table = ["| Stain | Kind | Cases | Pairs | H&E patches | Stained patches |", "|---|---|---|---|---|---|"]
    for data in own:
        train = data.train
        counts = (
            len({each.case for each in train.stained}),
            len(data.pairs),
            len(train.he),
            len(train.stained),
        )
        table.append(f"| {data.stain.name} | {data.stain.kind} | {' | '.join(map(str, counts))} |")
    corrected = all(data.train.lamp_corrected for data in own)
    shared = Shared(encoder, he.finished(he.decoder), he.finished(he.discriminator), corrected)
    return Trained(recipe, trainer.data.pictures, device, shared, stains, table)


def _stain(trainer: Trainer, encoder: Encoder, data: StainData, save: Save) -> Stain:
    name = data.stain.name
    domain = trainer.stains[name]
    decoder, discriminator = domain.finished(domain.decoder), domain.finished(domain.discriminator)
    seeded(trainer.recipe.seed)
    trust = StainCalibrator(data, trainer.data, encoder, decoder, discriminator, trainer.device).calibrate()
    return Stain(
        name=name,
        kind=data.stain.kind,
        decoder=save(f"{name}.decoder", decoder),
        discriminator=save(f"{name}.discriminator", discriminator),
        error_head=trust.error_head and save(f"{name}.error_head", trust.error_head),
        familiarity_head=trust.familiarity_head and save(f"{name}.familiarity_head", trust.familiarity_head),
        glass_rgb=data.glass_rgb,
        calibration=trust.calibration,
        error=data.stain.judged_by,
    )
