"""The ResNet generators' wide 3 × 3 convolutions with a quarter of the products, for float32 on a CPU.

This is Winograd's F(4 × 4, 3 × 3) (Lavin and Gray, 2016): a square of 6 × 6 inputs and a kernel are taken
to 36 points, multiplied there, and taken back to 4 × 4 outputs. It magnifies rounding, which half
precision can't afford.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polystain_models.networks.base import Network
from polystain_models.networks.layers import ReflectedConv, reflect

_LEAST_WIDTH = 128
"""With fewer channels, the way there and back costs what the products save."""
_SQUARES_AT_ONCE = 64
"""So that they stay in the cache."""


def _at_points(terms: int) -> Tensor:
    """From a polynomial's coefficients to its values at five points and at infinity."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)
    return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])


_INPUTS, _KERNEL, _OUTPUTS = (
    torch.kron(each.contiguous(), each.contiguous()).float()
    for each in (torch.linalg.inv(_at_points(6)).T, _at_points(3), _at_points(4).T)
)


class _WinogradConv(nn.Module):
    def __init__(self, conv: ReflectedConv) -> None:
        super().__init__()
        assert conv.bias is not None
        self.taps = nn.Parameter(conv.weight.permute(2, 3, 1, 0).flatten(0, 1).contiguous(), False)
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        padded = reflect(x, 1)
        if height % 4 or width % 4:
            padded = F.pad(padded, (0, -width % 4, 0, -height % 4))
        squares = padded.movedim(1, -1).unfold(1, 6, 4).unfold(2, 6, 4)
        rows, columns = squares.shape[1:3]
        kernels = torch.tensordot(_KERNEL, self.taps, 1)  # each time, as they take four times the memory
        result = x.new_empty(count, rows, 4, columns, 4, len(self.bias))
        step = -(-_SQUARES_AT_ONCE // columns)
        for image, target in zip(squares, result, strict=True):
            for some, place in zip(image.split(step), target.split(step), strict=True):
                values = _INPUTS @ some.permute(3, 4, 0, 1, 2).reshape(36, -1)
                products = values.view(36, -1, x.shape[1]) @ kernels
                sums = (_OUTPUTS @ products.flatten(1)).view(4, 4, len(some), columns, -1)
                torch.add(sums.permute(2, 0, 3, 1, 4), self.bias, out=place)
        return result.view(count, 4 * rows, 4 * columns, -1)[:, :height, :width].movedim(-1, 1)


def with_fewer_products(network: Network) -> Network:
    """Changes a network that will only be run, and not trained."""
    for name, conv in list(network.named_modules()):
        if (
            isinstance(conv, ReflectedConv)
            and conv.kernel_size == (3, 3)
            and conv.in_channels >= _LEAST_WIDTH
        ):
            network.set_submodule(name, _WinogradConv(conv))
    return network
