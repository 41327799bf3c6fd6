"""Muon (Jordan et al., 2024) for convolutions: momentum whose singular values are all brought near 1.

The compact networks have no normalisation, and Adam leaves them badly conditioned. torch's own Muon takes
matrices only.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_DECAY = 0.1
_ADAM_RMS = 0.2
"""Updates are scaled to the size of Adam's, so that one learning rate serves both."""


class Muon(torch.optim.Optimizer):
    """Vectors, and kernels with one output, get Adam's update."""

    def __init__(
        self, weights: Iterable[Tensor], lr: float, betas: tuple[float, float], dtype: torch.dtype
    ) -> None:
        super().__init__(weights, {"lr": lr, "betas": betas})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        first, second = group["betas"]
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            matrix = weight.dim() > 1 and len(weight) > 1
            if not state:
                state |= {"step": 0, "mean": torch.zeros_like(weight)}
                state |= {} if matrix else {"square": torch.zeros_like(weight)}
            state["step"] += 1
            mean = state["mean"].lerp_(weight.grad, 1 - first)
            if matrix:
                weight.mul_(1 - _DECAY * group["lr"])
                weight.add_(self._orthogonal(weight.grad.lerp(mean, first)), alpha=-group["lr"])
            else:
                square = state["square"].lerp_(weight.grad.square(), 1 - second)
                spread = (square / (1 - second ** state["step"])).sqrt_().add_(1e-8)
                weight.addcdiv_(mean, spread, value=-group["lr"] / (1 - first ** state["step"]))

    def _orthogonal(self, update: Tensor) -> Tensor:
        ordered = update.movedim(1, -1)  # channels-last kernels flatten without a copy
        x: Tensor = ordered.flatten(1)
        tall = x.shape[0] > x.shape[1]
        x = (x / (x.norm() + 1e-12)).to(self._dtype)
        x = x.T if tall else x
        a, b, c = _NEWTON_SCHULZ
        for _ in range(4):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        x = x * (_ADAM_RMS * x.shape[1] ** 0.5)
        return torch.movedim((x.T if tall else x).reshape(ordered.shape), -1, 1)
