"""The least-squares adversarial loss, and the pool of past fakes that steadies a discriminator."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from polystain.training.losses.masks import pixel_weights


def least_squares(
    taps: Sequence[Tensor], target: float, tap_weights: Sequence[float], mask: Tensor | None = None
) -> Tensor:
    """Σ weight × mean (tap − target)². With a stain mask, each error weighs 1 + αM + β(1 − M).

    The mask weighs the error. The paper masks the prediction instead, which has the same gradient.
    """
    weights = None if mask is None else pixel_weights(mask)
    terms = []
    for tap, tap_weight in zip(taps, tap_weights, strict=True):
        errors = (tap.float() - target).square()
        if weights is not None:
            errors = errors * _on_tap(weights, *errors.shape[-2:])
        terms.append(tap_weight * errors.mean())
    return torch.stack(terms).sum()


def _on_tap(weights: Tensor, rows: int, columns: int) -> Tensor:
    """Padding gives a tap a few cells more or fewer than its stride implies, so a resize would misplace
    the weights. Pool by the stride instead, and add or drop cells at the edges."""
    stride = 2 ** round(math.log2(weights.shape[-1] / columns))
    pooled = F.avg_pool2d(weights, stride, ceil_mode=True)
    extra_y, extra_x = rows - pooled.shape[-2], columns - pooled.shape[-1]
    edges = (extra_x - extra_x // 2, extra_x // 2, extra_y - extra_y // 2, extra_y // 2)
    return F.pad(pooled, edges, mode="replicate")


class HistoryPool:
    """Keeps up to `size` generated images. Draws from torch's global generator; size 0 keeps nothing."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._images: list[Tensor] = []

    def swap(self, images: Tensor) -> Tensor:
        """The batch without gradient. Once the pool is full, each image has an even chance of being
        exchanged for an older one."""
        batch = images.detach().clone()
        for image in batch:
            if len(self._images) < self.size:
                self._images.append(image.clone())
            elif self.size and torch.rand(()) < 0.5:
                slot = int(torch.randint(self.size, ()))
                older, self._images[slot] = self._images[slot], image.clone()
                image.copy_(older)
        return batch

    def state_dict(self) -> dict[str, list[Tensor]]:
        return {"images": list(self._images)}

    def load_state_dict(self, state: dict[str, list[Tensor]]) -> None:
        self._images = list(state["images"])
