"""A run of marker stains: the teacher if there is one, and then the networks that stain."""

from contextlib import closing
from functools import partial
from pathlib import Path

import torch

from polystain.plan import Progress
from polystain.training.calibration.marker_trust import MarkerCalibrator
from polystain.training.calibration.spans import measure_markers
from polystain.training.export import Save, Shared, Trained
from polystain.training.loop import Schedule, learn
from polystain.training.markers.data import MarkerData
from polystain.training.markers.realism import train_discriminators
from polystain.training.markers.teacher import TeacherTrainer
from polystain.training.markers.trainer import MarkerTrainer, samples
from polystain.training.optimising import seeded
from polystain.training.recipe import MarkerRecipe, Teacher
from polystain_models.bundle import Bundle
from polystain_models.manifest import WHITE, Stain
from polystain_models.networks.compact import CompactDiscriminator
from polystain_models.weights import load_part

TEACHER = "teacher"
_MOST_DISCRIMINATOR_STEPS = 1500


def train_markers(
    recipe: MarkerRecipe,
    base: Bundle | None,
    schedule: Schedule,
    folder: Path,
    device: torch.device,
    progress: Progress,
) -> Trained:
    data = MarkerData(recipe)
    if recipe.teacher:
        _teach(recipe.teacher, data, schedule, folder / TEACHER, device, progress)
    trainer = MarkerTrainer(data, device, base)
    with closing(trainer.batches):
        steps = learn(trainer, schedule, folder, partial(progress, "training"), partial(samples, trainer))
    encoder = trainer.finished(trainer.encoder)

    def stains(save: Save, progress: Progress) -> list[Stain]:
        decoders = [trainer.finished(each) for each in trainer.decoders]
        seeded(recipe.seed)
        discriminators = [_discriminator(base, name) for name in recipe.stain_names]
        count = min(-(-steps // 10), _MOST_DISCRIMINATOR_STEPS)
        train_discriminators(
            discriminators, encoder, decoders, data, count, partial(progress, "training realism")
        )
        measure_markers(encoder, decoders, discriminators, data)
        # The base's other stains keep the encoder that they learned with.
        own_encoder = save(f"encoder-{base.sha256[:8]}", encoder) if base else None
        made = []
        for index, name in enumerate(recipe.stain_names):
            progress("calibrating", index / len(decoders))
            decoder, discriminator = decoders[index], discriminators[index]
            calibration = MarkerCalibrator(data, index, encoder, decoder, discriminator).calibrate()
            made.append(
                Stain(
                    name=name,
                    kind="antibody",
                    encoder=own_encoder,
                    decoder=save(f"{name}.decoder", decoder),
                    discriminator=save(f"{name}.discriminator", discriminator),
                    glass_rgb=(WHITE, WHITE, WHITE),
                    calibration=calibration,
                )
            )
        return made

    shared = Shared(encoder, trainer.finished(trainer.he_decoder), None, True)
    return Trained(recipe, data.pictures, device, shared, stains, _table(data))


def _discriminator(base: Bundle | None, name: str) -> CompactDiscriminator:
    network, stain = CompactDiscriminator(), base and base.manifest.stain_called(name)
    if base and stain and stain.is_marker and stain.discriminator:
        network.load_state_dict(load_part(base.folder, stain.discriminator).state_dict())
    return network


def _teach(
    teacher: Teacher,
    data: MarkerData,
    schedule: Schedule,
    folder: Path,
    device: torch.device,
    progress: Progress,
) -> None:
    trainer = TeacherTrainer(teacher.model, data, device)
    own = Schedule(teacher.steps, schedule.checkpoint_every, schedule.identity)
    with closing(trainer.batches):
        learn(trainer, own, folder, partial(progress, "training the teacher"))
    trainer.write_hints(folder / "hints", partial(progress, "labelling"))
    data.teach(folder / "hints")


def _table(data: MarkerData) -> list[str]:
    names = data.recipe.stain_names
    lines = [f"| Data | Cases | Patches | {' | '.join(f'Labelled for {name}' for name in names)} |"]
    lines.append("|---" * (3 + len(names)) + "|")
    for labelled, lessons in zip(data.recipe.labelled, data.train, strict=True):
        counts = [len({each.source.case for each in lessons}), len(lessons)]
        counts += [
            sum(each.label_files[index] is not None for each in lessons) for index in range(len(names))
        ]
        lines.append(f"| {labelled.data.name} | {' | '.join(map(str, counts))} |")
    return lines
