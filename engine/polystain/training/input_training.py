"""Training the H&E discriminator for input QC.

Against generated H&E alone it would know nothing of blur or ink, so its negatives are spoilt H&E and real stains.
"""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from polystain.device import fastest_dtype, to_bytes, to_images
from polystain.training.batches import Data, draw, tiles
from polystain.training.colour import recolour, scale_dyes
from polystain.training.faults import DRAWN, soften
from polystain.training.muon import Muon
from polystain.training.recipe import Recipe
from polystain.training.trainer import mixed_precision, seeded
from polystain_models.calibration import FAULTS
from polystain_models.manifest import CELL_PX
from polystain_models.networks.base import Discriminator
from polystain_models.networks.compact import InputDiscriminator

TILE_PX = 160
KINDS = (
    "clean",
    "clean",
    "clean",
    "other_lab",
    "other_lab",
    "other_lab",
    *FAULTS,
    "stain_strength",
    "not_he",
    "fold",
)
"""One batch."""
LEARNING_RATE = 2e-3
_UNJUDGED = -100
_CPU = torch.device("cpu")


def train_input_discriminator(
    network: Discriminator, recipe: Recipe, data: Data, device: torch.device, tick: Callable[[float], None]
) -> None:
    steps = recipe.input_steps
    optimiser = Muon(network.train().parameters(), LEARNING_RATE, (0.9, 0.99), fastest_dtype(device))
    for step in range(steps):
        rng = seeded(recipe.seed, step, 0, 1)
        images, labels = (
            torch.stack(each).to(device)
            for each in zip(*(_example(k, data, rng) for k in KINDS), strict=True)
        )
        images = images.contiguous(memory_format=torch.channels_last)
        with mixed_precision(recipe, device):
            scores, logits = (
                network.diagnose(images)
                if isinstance(network, InputDiscriminator)
                else (network.cells(images), None)
            )
        loss = _realism_loss(scores.float(), labels)
        if logits is not None:
            loss = loss + _fault_loss(logits.float(), labels)
        loss.backward()
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / steps))
        optimiser.step()
        optimiser.zero_grad()
        tick((step + 1) / steps)
    network.eval()


def _realism_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Both towers must accept clean tissue. One is enough to reject a fault: luminance can't see a wrong hue."""
    clean = labels == 0
    errors = torch.where(clean, (scores - 1).square().mean(1), scores.amin(1).square())
    return (errors * (labels != _UNJUDGED)).mean()


def _fault_loss(logits: Tensor, labels: Tensor) -> Tensor:
    chances = logits.log_softmax(1)
    losses = F.nll_loss(chances, labels, reduction="none", ignore_index=_UNJUDGED)
    # Another lab's H&E may be called weak or strong, which only warns, but never anything worse.
    tolerated = -torch.logaddexp(chances[:, 0], chances[:, 1 + FAULTS.index("stain_strength")])
    other_lab = torch.tensor([kind == "other_lab" for kind in KINDS], device=labels.device)[:, None, None]
    return torch.where(other_lab, tolerated, losses).mean()


def _example(kind: str, data: Data, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """An image, and for each cell 0 if it is clean or 1 + the index of its fault."""
    image = tiles(draw(data.stained if kind == "not_he" else data.he, 1, rng), TILE_PX, rng, _CPU)
    # The spread of colours must not give away which tiles were spoilt.
    far = kind == "other_lab" or (kind in ("blur", "ink", "droplet") and rng.random() < 0.5)
    image = recolour(image, 2.5 if far else 1.5 if kind == "not_he" else 0.6)
    if far:
        image = scale_dyes(image, *np.exp(rng.uniform(-0.5, 0.4, 2)))
    labels = torch.zeros(TILE_PX // CELL_PX, TILE_PX // CELL_PX, dtype=torch.long)
    tissue = F.avg_pool2d(image.amin(1), CELL_PX)[0] < image.amin(1).amax().clamp(min=0.6) - 0.1
    spoilt, where = (
        DRAWN[kind](image[0], rng.random() ** 2, rng)
        if kind in DRAWN
        else (image[0], torch.ones_like(image[0, 0]))
    )
    if kind in FAULTS:
        share = F.avg_pool2d(where[None], CELL_PX)[0]
        labels[share > 0.02] = _UNJUDGED
        labels[(share > 0.5) & (tissue | (kind in ("ink", "droplet")))] = 1 + FAULTS.index(kind)
    elif kind == "other_lab":
        labels[:] = _UNJUDGED
    return _rescan(spoilt, rng), labels


def _rescan(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Scanners differ a little in sharpness, and in how hard they compress."""
    image = image.lerp(soften(image, 0.9), rng.uniform(-0.5, 0.55))
    pixels = to_bytes(image).contiguous().numpy()
    if rng.random() < 0.5:
        _, jpeg = cv2.imencode(
            ".jpg", pixels[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96)))
        )
        pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
    return to_images(pixels[None], _CPU)[0]
