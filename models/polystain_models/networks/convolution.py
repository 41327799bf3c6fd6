"""The compact networks' convolutions. Each gives the sums of `nn.Conv2d`, by a faster way where there is one."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FUSES = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _is_channels_last(x: Tensor) -> bool:
    return x.is_contiguous(memory_format=torch.channels_last)


class Conv(nn.Conv2d):
    """Keeps the image's size, divided by the stride."""

    spans: Tensor | None
    """Where they were measured, for integers.py: the least and the most of what it takes, adds and gives."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=(kernel - stride + 1) // 2)
        nn.init.normal_(self.weight, std=gain * (2 / (inputs * kernel**2)) ** 0.5)
        assert self.bias is not None
        nn.init.zeros_(self.bias)
        self.register_buffer("spans", None)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self.spans = state[f"{prefix}spans"].clone() if f"{prefix}spans" in state else None
        super()._load_from_state_dict(state, prefix, *rest)

    def added(self, x: Tensor, to: Tensor, enlarge: bool = False) -> Tensor:
        """Plus `to`, which may be overwritten. `enlarge` doubles the result of a 1 × 1 kernel first."""
        sums: Tensor = F.interpolate(self(x), scale_factor=2) if enlarge else self(x)
        return sums.add_(to)

    def rectified(self, x: Tensor, slope: float = 0.0) -> Tensor:
        """Followed by a ReLU, or a leaky one."""
        return _rectified(x, self.weight, self.bias, self.stride, self.padding, slope)


class Stem(Conv):
    """8 × 8 pixels at every fourth."""

    def __init__(self, bands: int, outputs: int) -> None:
        super().__init__(bands, outputs, 8, stride=4)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(*self._arguments(x, self.weight))

    def rectified(self, x: Tensor, slope: float = 0.0, weight: Tensor | None = None) -> Tensor:
        """`weight` stands in for its own."""
        return _rectified(*self._arguments(x, self.weight if weight is None else weight), slope)

    def _arguments(
        self, x: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None, tuple[int, int], tuple[int, int]]:
        """Three channels leave much of a vector unit idle, so two neighbouring pixels count as one of six."""
        if _is_channels_last(x) and x.shape[-1] % 2 == 0:
            return _in_pairs(x), _in_pairs(weight), self.bias, (4, 2), (2, 1)
        return x, weight, self.bias, (4, 4), (2, 2)


class ToPixels(Conv):
    """To RGB at four times the size: a 3 × 3 convolution and a pixel shuffle."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 3 * 16, 3, gain=0.05)
        with torch.no_grad():  # the 16 pixels of a cell start alike, which keeps a checkerboard from forming
            self.weight.copy_(self.weight[::16].repeat_interleave(16, dim=0))

    def forward(self, x: Tensor) -> Tensor:
        if not _is_channels_last(x):
            return F.pixel_shuffle(super().forward(x), 4)
        # With a pixel's colours side by side, the shuffle moves runs of four pixels, and not single values.
        assert self.bias is not None
        weight, bias = (
            each.unflatten(0, (3, 16)).transpose(0, 1).flatten(0, 1) for each in (self.weight, self.bias)
        )
        cells = F.conv2d(x, weight, bias, padding=1).movedim(1, -1)
        count, rows, columns, _ = cells.shape
        pixels = cells.unflatten(-1, (4, 12)).transpose(2, 3).reshape(count, 4 * rows, 4 * columns, 3)
        return torch.movedim(pixels, -1, 1)


def _in_pairs(x: Tensor) -> Tensor:
    count, bands, height, width = x.shape
    return x.movedim(1, -1).reshape(count, height, width // 2, 2 * bands).movedim(-1, 1)


def _rectified(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, ...],
    padding: str | tuple[int, ...],
    slope: float,
) -> Tensor:
    # oneDNN rectifies a sum before it stores it. This is the operator that torch.compile emits, which itself would
    # need a compiler on the user's machine. It has no gradient.
    if (
        _FUSES
        and x.is_cpu
        and x.dtype == weight.dtype == torch.bfloat16
        and torch.is_inference_mode_enabled()
    ):
        fused: Tensor = torch.ops.mkldnn._convolution_pointwise(
            x, weight, bias, padding, stride, (1, 1), 1, "leaky_relu", [slope], ""
        )
        return fused
    sums = F.conv2d(x, weight, bias, stride, padding)
    return F.leaky_relu_(sums, slope) if slope else sums.relu_()
