"""The layers that the published networks share, written to stay in channels_last and half precision."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LUMA = (0.299, 0.587, 0.114)


def reflect(x: Tensor, width: int) -> Tensor:
    """Reflection padding of the (H, W, C) volume, because the 2-D form leaves channels_last on CUDA."""
    return F.pad(x.permute(0, 2, 3, 1), (0, 0, *[width] * 4), mode="reflect").permute(0, 3, 1, 2)


def local_mean(x: Tensor, side: int) -> Tensor:
    """Over the part of the square around each pixel that lies in the image. `side` is odd.

    The zeros are added here, and not by the pooling: before torch 2.14, CUDA gives a padded pooling of
    channels-last input a wrong gradient.
    """
    edges = [side // 2] * 4
    sums, counts = (
        F.avg_pool2d(F.avg_pool2d(F.pad(each, edges), (side, 1), 1), (1, side), 1)
        for each in (x, torch.ones_like(x[:1, :1]))
    )
    return sums / counts


class InstanceNorm(nn.Module):
    """Batch norm, image by image. torch's instance norm leaves channels_last and is five times slower, and
    its group norm loses the variance of a low-contrast window to rounding."""

    def __init__(self, channels: int, affine: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels)) if affine else None
        self.bias = nn.Parameter(torch.zeros(channels)) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        # Given a float32 weight, the kernel keeps its statistics in float32 whatever the input's type.
        weight = x.new_ones(x.shape[1], dtype=torch.float32) if self.weight is None else self.weight.float()
        bias = torch.zeros_like(weight) if self.bias is None else self.bias.float()
        images = [F.batch_norm(image, None, None, weight, bias, training=True) for image in x.split(1)]
        return torch.cat(images) if len(images) > 1 else images[0]


class ReflectedConv(nn.Conv2d):
    """A convolution that keeps the image's size by reflecting its edges."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(reflect(x, self.kernel_size[0] // 2))


class PixelConv(nn.Conv2d):
    """The generators' last layer: a reflected 7 × 7 convolution to RGB. Sides are multiples of 4.

    Three outputs leave most of a vector unit idle, so it computes 4 × 4 pixels at a time, as 48 outputs of
    16 shifted copies of the kernel. That is three times faster, and the sums are the same.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 3, 7)

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        shifted = F.pad(self.weight, (3, 3, 3, 3)).unfold(2, 10, 1).unfold(3, 10, 1).flip(2, 3)
        kernels = shifted.movedim(1, 3).flatten(0, 2)
        bias = self.bias[:, None].expand(3, 16).flatten()
        return F.pixel_shuffle(F.conv2d(reflect(x, 3), kernels, bias, stride=4), 4)


class Blur(nn.Module):
    """A fixed separable filter on each channel, without padding. It is no part of the saved weights."""

    kernel: Tensor

    def __init__(self, channels: int, taps: Sequence[float], stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        line = torch.tensor(taps) / sum(taps)
        self.register_buffer("kernel", torch.outer(line, line).repeat(channels, 1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernel, stride=self.stride, groups=len(self.kernel))


class BlurDown(Blur):
    """Halves the size without aliasing."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, (1, 2, 1), stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(reflect(x, 1))


class Stage(nn.Module):
    """A convolution and what follows it."""

    def __init__(
        self,
        conv: nn.Module,
        norm: nn.Module | None = None,
        activation: nn.Module | None = None,
        resize: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.conv = conv
        self.norm = norm or nn.Identity()
        self.activation = activation or nn.Identity()
        self.resize = resize or nn.Identity()

    def finish(self, convolved: Tensor) -> Tensor:
        result: Tensor = self.resize(self.activation(self.norm(convolved)))
        return result

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.conv(x))


def combogan_weights(weight: Tensor) -> Tensor:
    return nn.init.normal_(weight, std=0.02)


def asp_weights(weight: Tensor) -> Tensor:
    return nn.init.xavier_normal_(weight, gain=0.02)


def initialise(network: nn.Module, draw: Callable[[Tensor], Tensor]) -> None:
    """Draw every convolution's weight, and zero its bias."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            assert module.bias is not None
            draw(module.weight)
            nn.init.zeros_(module.bias)
