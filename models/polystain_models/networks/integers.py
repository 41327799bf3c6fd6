"""The compact networks in 8-bit integers, by the oneDNN operators that torch.compile emits for x86 processors.

A network's own code runs as it is. Only its convolutions are exchanged, and bytes pass between them in place of
floats. A byte stands for `scale` × (byte − `zero`), within a span that is measured when the bundle is made.
"""

import copy
import platform
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import cv2
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polystain_models.networks.base import Network
from polystain_models.networks.convolution import Conv

AVAILABLE = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()

_MOST_WEIGHT = 63
"""Without VNNI a processor adds two products in 16 bits. Seven bits can't overflow that, so all x86 agree."""
_CLIPPED = 2e-5
"""This share of a tensor's values may lie beyond each end of its span."""
_IMAGE = (-128 / 127.5, 127 / 127.5)
"""So that a picture's own bytes serve."""


class _Code(NamedTuple):
    scale: float
    zero: int

    @classmethod
    def of(cls, low: float, high: float) -> _Code:
        scale = max(high - low, 1e-6) / 255
        return cls(scale, round(-low / scale))


class _IntegerConv(nn.Module):
    """Stands in for a `Conv`. A ReLU that follows in place needs no work: its span starts at 0."""

    def __init__(self, conv: Conv, gives_floats: bool) -> None:
        super().__init__()
        assert conv.spans is not None
        self.weight, self.bias = conv.weight, conv.bias
        self._takes, self._adds, self._gives = (_Code.of(*span) for span in conv.spans.tolist())
        self._geometry = conv.stride, conv.padding, (1, 1), 1
        self._output = (1.0, 0, torch.float32) if gives_floats else (*self._gives, None)
        self._packed: tuple[Tensor, Tensor, Tensor] | None = None

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        operands = self._operands(x, weight)
        sums: Tensor = torch.ops.onednn.qconv_pointwise(
            *operands, self.bias, *self._geometry, *self._output, "none", [], ""
        )
        return sums

    def rectified(self, x: Tensor, slope: float = 0.0, weight: Tensor | None = None) -> Tensor:
        sums = self.forward(x, weight)
        if sums.is_floating_point():
            return F.leaky_relu_(sums, slope)
        if slope:  # torch offers no leaky one on bytes
            rows = sums.movedim(1, -1).flatten(0, 1).flatten(1).numpy()
            cv2.max(rows, cv2.convertScaleAbs(rows, None, slope, (1 - slope) * self._gives.zero), rows)
        return sums

    def added(self, x: Tensor, to: Tensor, enlarge: bool = False) -> Tensor:
        operands = self._operands(F.interpolate(x, scale_factor=2) if enlarge else x, None)
        sums: Tensor = torch.ops.onednn.qconv2d_pointwise.binary(
            *operands, to, self.bias, *self._geometry, *self._output, *self._adds, "sum", 1.0, "none", [], ""
        )
        return sums

    def _operands(self, x: Tensor, weight: Tensor | None) -> tuple[Any, ...]:
        if x.is_floating_point():
            x = (x / self._takes.scale).add_(self._takes.zero + 0.5).clamp_(0, 255).byte()
        if self._packed is None:
            self._packed = self._pack(self.weight if weight is None else weight)
        return x.contiguous(memory_format=torch.channels_last), *self._takes, *self._packed

    def _pack(self, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-9) / _MOST_WEIGHT
        levels = _rounded(weight / scales.view(-1, 1, 1, 1)).to(torch.int8).contiguous()
        packed = torch.ops.onednn.qconv_prepack(
            levels, scales, *self._takes, *self._geometry, [1, levels.shape[1], 64, 64]
        )
        return packed, scales, torch.zeros(len(scales), dtype=torch.int64)


def _rounded(kernels: Tensor) -> Tensor:
    """Each kernel keeps its sum, since neighbouring pixels are alike and their errors would add up."""
    taps = kernels.flatten(2)
    below = taps.floor()
    owed = (taps - below).sum(2, keepdim=True).round()
    return (below + ((below - taps).argsort(2).argsort(2) < owed)).view_as(kernels)


def in_integers(network: Network) -> Network:
    """Changes a float32 network whose spans are measured."""
    for name, conv in _convolutions(network):
        if conv.spans is not None:
            network.set_submodule(name, _IntegerConv(conv, name.endswith(network.integer_ends or ())))
    network.takes_bytes = True
    return network


def is_measured(network: Network) -> bool:
    return any(conv.spans is not None for _, conv in _convolutions(network))


def _convolutions(network: Network) -> list[tuple[str, Conv]]:
    return [
        (name, module)
        for name, module in network.named_modules()
        if isinstance(module, Conv) and network.integer_ends is not None
    ]


Seen = list[tuple[Conv, Tensor, Tensor, Tensor, float]]
"""A convolution, what it took, added and gave, and the slope of its leaky ReLU."""


class _Watched(nn.Module):
    def __init__(self, conv: Conv, note: Callable[[Tensor, Tensor, Tensor, float], None]) -> None:
        super().__init__()
        self._conv, self.weight, self._note = conv, conv.weight, note

    def forward(self, x: Tensor) -> Tensor:
        self._note(x, x, given := self._conv(x), 0)
        return torch.as_tensor(given)

    def rectified(self, x: Tensor, slope: float = 0.0, *weight: Tensor) -> Tensor:
        self._note(x, x, given := self._conv.rectified(x, slope, *weight), slope)
        return given

    def added(self, x: Tensor, to: Tensor, enlarge: bool = False) -> Tensor:
        self._note(x, to, given := self._conv.added(x, to, enlarge), 0)
        return given


@torch.no_grad()
def measure(networks: Sequence[Network], run: Callable[..., object], batches: Iterable[Tensor]) -> None:
    """Gives the networks their spans. `run` takes a batch of images, and then stand-ins for the networks."""
    seen: Seen = []
    watched = copy.deepcopy(list(networks))
    for network, stand_in in zip(networks, watched, strict=True):
        for name, conv in _convolutions(network):
            stand_in.set_submodule(name, _Watched(conv, partial(lambda *all: seen.append(all), conv)))
    found: dict[Conv, list[list[tuple[float, float]]]] = defaultdict(list)
    for images in batches:
        run(images, *watched)
        # Only now, so that a tensor has one span for the layer that gives it and for all that take it.
        spans = {id(given): _span(given, slope) for *_, given, slope in seen}
        for conv, *tensors, _ in seen:
            found[conv].append(
                [
                    spans.get(id(each)) or (_IMAGE if each.shape[1] == 3 else _span(each, 0))
                    for each in tensors
                ]
            )
        seen.clear()
    for conv, own in found.items():
        ends = torch.tensor(own, device=conv.weight.device)
        conv.spans = torch.stack([ends[..., 0].amin(0), ends[..., 1].amax(0)], 1)


def _span(values: Tensor, slope: float) -> tuple[float, float]:
    """Before a leaky ReLU, whose bytes keep their meaning."""
    flat, count = values.flatten(), int(_CLIPPED * values.numel()) + 1
    low, high = (float(flat.topk(count, largest=end).values[-1]) for end in (False, True))
    return min(low / (slope or 1), 0), max(high, 0)
