"""Training the two networks that look at a slide before it is stained.

Against generated H&E alone the H&E discriminator would know nothing of blur or ink, so its negatives are spoilt
H&E and stains.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from polystain.device import fastest_dtype, to_images
from polystain.training.ahead import Ahead, spare_cores
from polystain.training.colour import recolour
from polystain.training.muon import Muon
from polystain.training.optimising import mixed_precision, seeded
from polystain.training.qc.examples import UNJUDGED, example, rescan
from polystain.training.qc.faults import soften
from polystain.training.recipe import Run
from polystain.training.sources import Pictures, Source
from polystain.training.tiles import mirrored_cut
from polystain_models.calibration import FAULTS, SCALES
from polystain_models.networks.base import Discriminator, Network
from polystain_models.networks.compact import InputDiscriminator, ScaleGauge

BATCH = ("clean",) * 5 + ("other_lab",) * 4 + FAULTS + ("fold", "not_he", "counterstain")
LEARNING_RATE = 2e-3
GAUGED_PX = 48


class _Trainer:
    def __init__(self, network: Network, recipe: Run, pictures: Pictures, device: torch.device) -> None:
        self._network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._recipe, self._pictures, self._device = recipe, pictures, device
        self._optimiser = Muon(network.parameters(), LEARNING_RATE, (0.9, 0.99), fastest_dtype(device))
        self.batches = Ahead(
            lambda step: [each.numpy() for each in self._examples(seeded(recipe.seed, step, 0, 1))],
            spare_cores(device),
        )

    def _examples(self, rng: np.random.Generator) -> list[Tensor]:
        """Images, and their labels."""
        raise NotImplementedError

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def step(self, number: int, progress: float) -> dict[str, float]:
        images, labels = (torch.from_numpy(each).to(self._device) for each in self.batches.take(number))
        loss = self._loss(images.contiguous(memory_format=torch.channels_last), labels)
        loss.backward()
        self._optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 1.5 * (1 - progress))
        self._optimiser.step()
        self._optimiser.zero_grad()
        return {"loss": loss.item()}

    def checkpoint(self) -> dict[str, Any]:
        return {"network": self._network.state_dict(), "optimiser": self._optimiser.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])


class InputTrainer(_Trainer):
    _network: Discriminator

    def _examples(self, rng: np.random.Generator) -> list[Tensor]:
        kinds = (*BATCH, str(rng.choice(["drawing", "other_dyes", "counterstain"])))
        examples = [example(kind, self._pictures, rng) for kind in kinds]
        return [torch.stack(each) for each in zip(*examples, strict=True)]

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        with mixed_precision(self._recipe, self._device):
            if not isinstance(self._network, InputDiscriminator):
                return _realism_loss(self._network.cells(images).float(), labels)
            scores, logits = self._network.diagnose(images)
        return _realism_loss(scores.float(), labels) + F.cross_entropy(
            logits.float(), labels, ignore_index=UNJUDGED
        )


class ScaleTrainer(_Trainer):
    _network: ScaleGauge

    def _examples(self, rng: np.random.Generator) -> list[Tensor]:
        # Each patch comes at every scale, so that only size can tell them apart.
        sources = [self._pictures.he.draw(rng) for _ in range(24)]
        rgb = [_halved(source, scale, rng) for source in sources for scale in SCALES]
        images = recolour(to_images(np.stack(rgb), torch.device("cpu")), 3)
        images = images.lerp(
            images.mean((2, 3), keepdim=True), torch.rand(len(images), 1, 1, 1) * 1.1 - 0.7
        ).clamp(-1, 1)
        # Out of focus, cells must not seem larger.
        softened = [soften(each, rng.uniform(0.4, 1.6)) if rng.random() < 0.2 else each for each in images]
        images = torch.stack([rescan(image, 0.7, rng) for image in softened])
        return [images, torch.arange(len(images)) % len(SCALES)]

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        with mixed_precision(self._recipe, self._device):
            logits = self._network.of_halved(images).float()
        return F.cross_entropy(logits.mean((2, 3)), labels)


def _halved(source: Source, scale: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """As the gauge would see it. A patch that is too small for the coarsest scale gives four quarters at each."""
    zoom = 0.5 / scale * 2 ** rng.uniform(-0.25, 0.25)
    if min(source.read().shape[:2]) >= 4 * GAUGED_PX and rng.random() < 0.8:
        return mirrored_cut(source, GAUGED_PX, zoom, rng)
    return np.vstack(
        [np.hstack([mirrored_cut(source, GAUGED_PX // 2, zoom, rng) for _ in "ab"]) for _ in "ab"]
    )


def _realism_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Both towers must accept clean tissue. One is enough to reject a fault: luminance can't see a wrong hue."""
    accepted, rejected = (scores - 1).square().mean(1), scores.amin(1).square()
    return (accepted * (labels == 0) + rejected * (labels > 0)).mean()
