"""What a marker's maps are held to."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from polystain.training.markers.lessons import Ask

LEAST_SOME = 0.15
"""The share of an area with "some" positives that must be found positive."""


def to_asks(layer: NDArray[np.uint8], device: torch.device) -> Tensor:
    """(marker, Ask, N, 1, h, w), from 0 to 1."""
    asks: Tensor = torch.from_numpy(layer).to(device).unflatten(-1, (-1, len(Ask))).permute(3, 4, 0, 1, 2)
    return asks.contiguous().unsqueeze(3) / 255


def presence_loss(logits: Tensor, asks: Tensor) -> Tensor:
    """Cross-entropy where the marker is known. Each crop with labels counts about alike, or a few dots would
    weigh nothing against a mask."""
    positive, negative = asks[Ask.POSITIVE], asks[Ask.NEGATIVE]
    errors = (positive + negative) * F.softplus(logits) - positive * logits
    loss = (errors.mean((1, 2, 3)) / (positive + negative).mean((1, 2, 3)).clamp(min=0.1)).sum()
    areas = asks[Ask.SOME] > 0.5
    for crop in areas.any((1, 2, 3)).nonzero()[:, 0]:
        inside = logits[crop][areas[crop]]
        loss = loss + 0.5 * F.softplus(-inside.topk(int(LEAST_SOME * len(inside)) + 1).values).mean()
    return loss / len(logits)


def density_loss(logits: Tensor, asks: Tensor) -> Tensor:
    """Inside positive cells only, so that doubt about a cell is never learned as a weak stain."""
    errors = (logits.sigmoid() * asks[Ask.MEASURED] - asks[Ask.SIGNAL]).abs()
    return (asks[Ask.POSITIVE].square() * errors).mean()


def doubt_loss(logits: Tensor, presence: Tensor, asks: Tensor) -> Tensor:
    """Doubt learns the chance that `presence` is wrong, which is one half where the H&E can't say."""
    weight = asks[Ask.POSITIVE] + asks[Ask.NEGATIVE]
    wrong = torch.where(presence > 0, asks[Ask.NEGATIVE], asks[Ask.POSITIVE]) / weight.clamp(min=0.01)
    varies = asks[Ask.VARIES]
    return F.binary_cross_entropy_with_logits(
        logits, wrong.lerp(wrong.new_tensor(0.5), varies), weight.maximum(varies)
    )
