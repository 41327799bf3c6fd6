"""Tissue has no up or down, so a network can have each of its kernels in four turns (Cohen and Welling, 2016).

A crop then teaches as much as four, and there is a quarter as much to learn by heart. The kernels stay ordinary
ones: they start symmetric, and get only the symmetric part of each gradient.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from polystain_models.networks.convolution import Conv, Stem


def make_symmetric(network: nn.Module) -> None:
    with torch.no_grad():
        for weight, turns_inputs in _weights(network):
            weight.copy_(2 * _symmetric(weight, turns_inputs))  # a mean of four has half the spread


def keep_symmetric(network: nn.Module) -> None:
    """Between the backward pass and the optimiser's step."""
    for weight, turns_inputs in _weights(network):
        if weight.grad is not None:
            weight.grad.copy_(_symmetric(weight.grad, turns_inputs))


def _weights(network: nn.Module) -> Iterator[tuple[Tensor, bool]]:
    for layer in network.modules():
        if isinstance(layer, Conv):
            yield from ((weight, not isinstance(layer, Stem)) for weight in layer.parameters())


def _symmetric(weight: Tensor, turns_inputs: bool) -> Tensor:
    half = weight + _turned(weight, turns_inputs, 2)
    return (half + _turned(half, turns_inputs, 1)) / 4


def _turned(weight: Tensor, turns_inputs: bool, quarters: int) -> Tensor:
    """Channels come in fours, which turn as the pixels of a 2 × 2 square do. So a pixel shuffle turns with them."""
    weight = weight.unflatten(0, (-1, 2, 2)).rot90(-quarters, (1, 2)).flatten(0, 2)
    if weight.dim() == 1:
        return weight
    if turns_inputs:
        weight = weight.unflatten(1, (-1, 2, 2)).rot90(-quarters, (2, 3)).flatten(1, 3)
    return weight.rot90(-quarters, (2, 3))
