"""A marker's discriminator. Its real pictures are composed from the labels, and its false ones from the decoder."""

from collections.abc import Sequence

import torch

from polystain.device import to_images
from polystain.plan import Tick
from polystain.training.losses.adversarial import least_squares
from polystain.training.markers.crops import crops
from polystain.training.markers.data import MarkerData
from polystain.training.markers.lessons import Ask
from polystain.training.markers.losses import to_asks
from polystain.training.optimising import descend, make_optimiser, mixed_precision, seeded
from polystain_models.networks import dab
from polystain_models.networks.base import Discriminator, Encoder
from polystain_models.networks.marker import MarkerDecoder, MarkerMaps

_BATCH = 8


def train_discriminators(
    discriminators: Sequence[Discriminator],
    encoder: Encoder,
    decoders: Sequence[MarkerDecoder],
    data: MarkerData,
    steps: int,
    tick: Tick,
) -> None:
    recipe, device = data.recipe, next(encoder.parameters()).device
    for network in discriminators:
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = make_optimiser([p for each in discriminators for p in each.parameters()], recipe, device)
    for step in range(steps):
        tick(step / steps)
        rgb, layer, *_ = crops(data, _BATCH, recipe.tile_px, seeded(recipe.seed, step, 0, 4))
        images, losses = to_images(rgb, device), []
        with torch.no_grad(), mixed_precision(recipe, device):
            features = encoder(images)
            made = [MarkerMaps(*(each.float() for each in decoder(features))) for decoder in decoders]
        for network, decoder, maps, asks in zip(
            discriminators, decoders, made, to_asks(layer, device), strict=True
        ):
            labelled = maps._replace(
                presence=maps.presence.lerp(
                    asks[Ask.POSITIVE] - asks[Ask.NEGATIVE], asks[Ask.POSITIVE] + asks[Ask.NEGATIVE]
                ),
                density=maps.density.lerp(asks[Ask.SIGNAL].logit(0.01), asks[Ask.MEASURED]),
            )
            for each, target in ((labelled, 1), (maps, 0)):
                picture = to_images(dab.compose(rgb, each, decoder.nuclear), device)
                with mixed_precision(recipe, device):
                    losses.append(least_squares(network(picture), target, network.tap_weights))
        optimiser.param_groups[0]["lr"] = 1e-3 * (1 - step / steps)
        descend(torch.stack(losses).sum(), [optimiser])
