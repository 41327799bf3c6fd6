"""Training the compact networks in their domain's own colour axes.

A stain's colours lie close to one line in RGB. Whitening makes a small change of hue as visible to a first layer
as a large change of brightness, and the reverse keeps a last layer's noise on the colours that the stain has.
Both are linear, so they fold into the kernels and cost nothing once training has ended.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from polystain.training.sources import Source, draw
from polystain_models.networks.compact import CompactDecoder, CompactDiscriminator, CompactEncoder

_NOISE = 0.04
"""No axis is taken to vary less than this, or whitening would amplify rounding and JPEG noise."""


class _Mix(nn.Module):
    """Mixes a kernel's three colours: its inputs, or its outputs before the pixel shuffle."""

    matrix: Tensor

    def __init__(self, matrix: Tensor, inputs: bool) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix)
        self._inputs = inputs

    def forward(self, kernel: Tensor) -> Tensor:
        with torch.autocast(kernel.device.type, enabled=False):
            if self._inputs:
                return (kernel.movedim(1, -1) @ self.matrix).movedim(-1, 1)
            return (self.matrix @ kernel.reshape(3, -1)).view(kernel.shape)


class Palette:
    def __init__(self, sources: Sequence[Source]) -> None:
        chosen = draw(sources, 64, np.random.default_rng(0))
        pixels = np.concatenate([source.read()[::8, ::8].reshape(-1, 3) for source in chosen]) / 127.5 - 1
        variances, axes = np.linalg.eigh(np.cov(pixels.T) + _NOISE**2 * np.eye(3))
        self._mean = torch.tensor(pixels.mean(0), dtype=torch.float32)
        self._spread = torch.tensor(axes * np.sqrt(variances) @ axes.T, dtype=torch.float32)
        self._whitening: Tensor = torch.linalg.inv(self._spread)

    @torch.no_grad()
    def adopt(self, network: nn.Module) -> None:
        """For a new network. The papers' networks are left as published."""
        if isinstance(network, CompactDecoder):
            last = network.to_pixels
            register_parametrization(last, "weight", _Mix(self._spread * 2, inputs=False))
            last.get_parameter("bias").copy_(self._mean.repeat_interleave(16))
        elif isinstance(network, CompactEncoder | CompactDiscriminator):
            first = network.stem if isinstance(network, CompactEncoder) else network.rgb.stem
            register_parametrization(first, "weight", _Mix(self._whitening / 2, inputs=True))
            first.get_parameter("bias").copy_(-first.weight.sum((2, 3)) @ self._mean)
