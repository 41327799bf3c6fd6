"""Training the H&E discriminator for input QC.

Against generated H&E alone it would know nothing of blur or ink, so its negatives are spoilt H&E and stains.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from polystain.device import fastest_dtype
from polystain.training.batches import Data
from polystain.training.input_examples import OTHER_LAB, UNJUDGED, example
from polystain.training.muon import Muon
from polystain.training.recipe import Recipe
from polystain.training.trainer import mixed_precision, seeded
from polystain.trust.input_qc import TOLERATED
from polystain_models.calibration import FAULTS
from polystain_models.networks.base import Discriminator
from polystain_models.networks.compact import InputDiscriminator

BATCH = (
    ("clean",) * 4
    + ("other_lab",) * 4
    + FAULTS
    + ("stain_strength",) * 2
    + ("fold", "not_he", "counterstain")
)
LEARNING_RATE = 2e-3
REFUSAL_COST = 3
"""Real labs differ in more ways than the imagined ones, so a doubtful case is pushed towards "H&E"."""


def train_input_discriminator(
    network: Discriminator, recipe: Recipe, data: Data, device: torch.device, tick: Callable[[float], None]
) -> None:
    steps = recipe.input_steps
    optimiser = Muon(network.train().parameters(), LEARNING_RATE, (0.9, 0.99), fastest_dtype(device))
    for step in range(steps):
        rng = seeded(recipe.seed, step, 0, 1)
        examples = [example(kind, data, rng) for kind in BATCH]
        images, labels = (torch.stack(each).to(device) for each in zip(*examples, strict=True))
        images = images.contiguous(memory_format=torch.channels_last)
        with mixed_precision(recipe, device):
            if isinstance(network, InputDiscriminator):
                scores, logits = network.diagnose(images)
                loss = _realism_loss(scores.float(), labels) + _fault_loss(logits.float(), labels)
            else:
                # With no way to say "only weakly stained", it must accept other labs outright.
                loss = _realism_loss(
                    network.cells(images).float(), labels.masked_fill(labels == OTHER_LAB, 0)
                )
        loss.backward()
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / steps))
        optimiser.step()
        optimiser.zero_grad()
        tick((step + 1) / steps)
    network.eval()


def _realism_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Both towers must accept clean tissue. One is enough to reject a fault: luminance can't see a wrong hue."""
    accepted, rejected = (scores - 1).square().mean(1), scores.amin(1).square()
    # A light pull keeps another lab's tissue above the faults on it, so that its map still shows where they lie.
    return (accepted * ((labels == 0) + 0.15 * (labels == OTHER_LAB)) + rejected * (labels > 0)).mean()


def _fault_loss(logits: Tensor, labels: Tensor) -> Tensor:
    chances = logits.log_softmax(1)
    losses = F.nll_loss(
        chances, labels.masked_fill(labels == OTHER_LAB, 0), reduction="none", ignore_index=UNJUDGED
    )
    tolerated = -torch.logaddexp(chances[:, 0], chances[:, 1 + FAULTS.index(TOLERATED)])
    return torch.where(labels == OTHER_LAB, REFUSAL_COST * tolerated, losses).mean()
