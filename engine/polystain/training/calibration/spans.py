"""Measuring the spans within which a marker model's networks run in integers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from polystain.device import as_rgb, to_images
from polystain.inference.networks import inspect_input
from polystain.training.markers.crops import crops
from polystain.training.markers.data import MarkerData
from polystain.training.optimising import seeded
from polystain.training.qc.examples import example
from polystain.training.qc.training import BATCH
from polystain.training.sources import Pictures
from polystain_models.networks import dab
from polystain_models.networks.base import Discriminator, Encoder, Network
from polystain_models.networks.integers import measure
from polystain_models.networks.marker import MarkerDecoder

_BATCHES, _CROPS = 6, 24


def measure_markers(
    encoder: Encoder,
    decoders: Sequence[MarkerDecoder],
    discriminators: Sequence[Discriminator],
    data: MarkerData,
) -> None:
    """On training crops, since those have every lab's colours."""

    def run(images: Tensor, encoder: Encoder, *rest: MarkerDecoder | Discriminator) -> None:
        features = encoder(images)
        for decoder, discriminator in zip(rest[: len(decoders)], rest[len(decoders) :], strict=True):
            assert isinstance(decoder, MarkerDecoder)
            assert isinstance(discriminator, Discriminator)
            discriminator.cells(
                to_images(dab.compose(as_rgb(images), decoder(features), decoder.nuclear), device)
            )

    device, rng = next(encoder.parameters()).device, seeded(data.recipe.seed, 5)
    batches = (to_images(crops(data, _CROPS, data.recipe.tile_px, rng)[0], device) for _ in range(_BATCHES))
    measure([encoder, *decoders, *discriminators], run, batches)


def measure_input(discriminator: Discriminator, gauge: Network | None, pictures: Pictures, seed: int) -> None:
    """On clean and spoilt H&E."""

    def run(images: Tensor, discriminator: Discriminator, *gauges: Network) -> None:
        inspect_input(discriminator, images)
        for each in gauges:
            each(images)

    device, rng = next(discriminator.parameters()).device, seeded(seed, 6)
    batches = (
        torch.stack([example(kind, pictures, rng)[0] for kind in BATCH]).to(device) for _ in range(_BATCHES)
    )
    measure([discriminator, *filter(None, [gauge])], run, batches)
