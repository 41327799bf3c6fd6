"""Fitting the small models that calibration needs. They run on the CPU, on vectors already gathered."""

import torch
from torch import Tensor
from torch.nn import functional as F

from polystain_models.networks.heads import Head

_BATCH, _PASSES, _LEARNING_RATE = 512, 8, 3e-3


@torch.enable_grad()
def fit_head(inputs: Tensor, targets: Tensor) -> Head:
    """`targets` are probabilities."""
    head = Head(inputs.shape[1])
    head.centre.copy_(inputs.mean(0))
    head.spread.copy_(inputs.std(0) + 1e-3)
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.1)
    steps = max(100, _PASSES * len(inputs) // _BATCH)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        chosen = torch.randint(len(inputs), (_BATCH,))
        F.binary_cross_entropy_with_logits(head(inputs[chosen]), targets[chosen]).backward()
        optimiser.step()
        optimiser.zero_grad()
    return head.eval().requires_grad_(False)


@torch.enable_grad()
def fit_logistic(signals: Tensor, targets: Tensor) -> tuple[float, list[float]]:
    """The bias and the weights. No weight is negative: a signal that points the wrong way on held-out tissue, as
    a discriminator's often does, is left out, since turning it round would reward an unreal picture."""
    centre, spread = signals.mean(0), signals.std(0) + 1e-3
    standard, smoothed = (signals - centre) / spread, targets * 0.998 + 0.001
    bias, weights = torch.zeros((), requires_grad=True), torch.zeros(len(centre), requires_grad=True)
    optimiser = torch.optim.Adam([bias, weights], 0.05)
    for _ in range(300):
        F.binary_cross_entropy_with_logits(bias + standard @ weights, smoothed).backward()
        optimiser.step()
        optimiser.zero_grad()
        weights.data.clamp_(min=0)
    plain = weights.detach() / spread
    return float(bias.detach() - plain @ centre), plain.tolist()
