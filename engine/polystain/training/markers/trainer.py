"""A training step of marker decoders and their encoder."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from polystain.device import to_images
from polystain.training.markers.crops import batches
from polystain.training.markers.data import MarkerData
from polystain.training.markers.losses import density_loss, doubt_loss, presence_loss, to_asks
from polystain.training.markers.symmetry import keep_symmetric, make_symmetric
from polystain.training.markers.teacher import FEATURE_UNIT, FEATURES
from polystain.training.optimising import (
    descend,
    finished,
    make_optimiser,
    mixed_precision,
    seeded,
)
from polystain.training.palette import Palette
from polystain.training.tiles import mirrored_cut
from polystain_models.bundle import Bundle
from polystain_models.networks import dab
from polystain_models.networks.base import Network
from polystain_models.networks.compact import CompactDecoder, CompactEncoder
from polystain_models.networks.convolution import Conv
from polystain_models.networks.marker import MarkerDecoder
from polystain_models.weights import load_part

WEIGHTS = {"presence": 1.0, "scattered presence": 2.0, "density": 3.0, "doubt": 0.3, "features": 1.0}
"""Scattered cells cover little of a crop, so their loss is small beside that of sheets."""
_WARM_UP_STEPS = 50


class MarkerTrainer:
    def __init__(self, data: MarkerData, device: torch.device, base: Bundle | None = None) -> None:
        """With a `base`, a copy of its encoder goes on learning, and so do its decoders of these markers."""
        self.data, self.recipe, self.device = data, data.recipe, device
        self._autocast = mixed_precision(data.recipe, device)
        seeded(data.recipe.seed)
        self.encoder, self.he_decoder = CompactEncoder(deeper=True, symmetric=True), CompactDecoder()
        self.decoders = [MarkerDecoder(nuclear=marker.nuclear) for marker in data.recipe.markers]
        make_symmetric(nn.ModuleList([self.encoder, *self.decoders]))
        palette = Palette(data.pictures.he.sources)
        palette.adopt(self.encoder)
        palette.adopt(self.he_decoder)
        self._reconstruction = 0 if base else data.recipe.reconstruction
        if base:
            self._start_from(base)
        self._imitator = nn.Sequential(
            Conv(96, 128, 1), nn.ReLU(inplace=True), Conv(128, FEATURES, 1, gain=0.1)
        )
        self._networks = nn.ModuleList([self.encoder, self.he_decoder, self._imitator, *self.decoders])
        self._networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._weights: list[Tensor] = list(self._networks.parameters())
        self._averages = [weight.detach().clone() for weight in self._weights]
        self._optimiser = make_optimiser(self._networks.parameters(), data.recipe, device)
        self.batches = batches(data, data.recipe.batch, data.recipe.tile_px, device)

    def _start_from(self, base: Bundle) -> None:
        known = [base.manifest.stain_called(name) for name in self.recipe.stain_names]
        markers = {index: stain for index, stain in enumerate(known) if stain and stain.is_marker}
        encoders = [stain.encoder or base.manifest.encoder for stain in markers.values()] or [
            base.manifest.encoder
        ]
        assert encoders[0]
        encoder = load_part(base.folder, encoders[0])
        assert isinstance(encoder, CompactEncoder)
        self.encoder = encoder
        for index, stain in markers.items():
            self.decoders[index].load_state_dict(load_part(base.folder, stain.decoder).state_dict())

    def step(self, number: int, progress: float) -> dict[str, float]:
        recipe = self.recipe
        rgb, asks, *hints = self.batches.take(number)
        images = _joined(to_images(rgb, self.device))
        with self._autocast:
            _, context, features = self.encoder.levels(images)
            markers = [decoder(features) for decoder in self.decoders]
            imitated = self._imitator(context)
        terms = {}
        for marker, maps, wanted in zip(recipe.markers, markers, to_asks(asks, self.device), strict=True):
            name, weight = marker.name, WEIGHTS["scattered presence" if marker.scattered else "presence"]
            presence, density, doubt = (_parted(each.float()) for each in maps)
            terms[f"{name}/presence"] = weight * presence_loss(presence, wanted)
            terms[f"{name}/density"] = WEIGHTS["density"] * density_loss(density, wanted)
            terms[f"{name}/doubt"] = WEIGHTS["doubt"] * doubt_loss(doubt, presence, wanted)
        if hints:
            taught = (torch.from_numpy(hints[0]).to(self.device).movedim(-1, 1).float() - 128) / FEATURE_UNIT
            terms["HE/features"] = WEIGHTS["features"] * F.mse_loss(_parted(imitated.float()), taught)
        if self._reconstruction:  # keeps the picture in the features, for stains that are added later
            with self._autocast:
                again = self.he_decoder(features[:1, :, : recipe.tile_px // 4])
            terms["HE/reconstruction"] = self._reconstruction * F.l1_loss(
                again.float(), images[:1, :, : recipe.tile_px]
            )
        self._optimiser.param_groups[0]["lr"] = recipe.rate(progress) * min(1, (number + 1) / _WARM_UP_STEPS)
        torch.stack(list(terms.values())).sum().backward()
        if self.encoder.symmetric:  # a base's may not be
            keep_symmetric(nn.ModuleList([self.encoder, *self.decoders]))
        descend(None, [self._optimiser])
        with torch.no_grad():
            torch._foreach_lerp_(
                self._averages, self._weights, 1 - min(recipe.average, number / (number + 9))
            )
        return {name: value.item() for name, value in terms.items()}

    def finished[AnyNetwork: Network](self, network: AnyNetwork) -> AnyNetwork:
        return finished(network, self._weights, self._averages)

    def checkpoint(self) -> dict[str, Any]:
        return {
            "networks": self._networks.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "averages": self._averages,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._networks.load_state_dict(state["networks"])
        self._optimiser.load_state_dict(state["optimiser"])
        torch._foreach_copy_(self._averages, state["averages"])


def _joined(images: Tensor) -> Tensor:
    """Four crops make one picture, so that the network can't lean on the padding around each."""
    squares: Tensor = images.movedim(1, -1).unflatten(0, (-1, 2, 2)).transpose(2, 3)
    return squares.flatten(3, 4).flatten(1, 2).movedim(-1, 1)


def _parted(maps: Tensor) -> Tensor:
    squares: Tensor = maps.unflatten(3, (2, -1)).unflatten(2, (2, -1))
    return squares.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)


@torch.no_grad()
def samples(trainer: MarkerTrainer) -> NDArray[np.uint8]:
    """Held-out tiles, the same each time: a row of H&E, and one for each marker."""
    rng, side_px = np.random.default_rng(0), trainer.recipe.tile_px
    rgb = np.hstack(
        [mirrored_cut(trainer.data.pictures.held_out_he.draw(rng), side_px, 1, rng) for _ in range(8)]
    )
    images = to_images(rgb[None], trainer.device)
    features = trainer.finished(trainer.encoder)(images)
    stains = [
        dab.compose(rgb[None], trainer.finished(decoder)(features), decoder.nuclear)[0]
        for decoder in trainer.decoders
    ]
    return np.vstack([rgb, *stains])
