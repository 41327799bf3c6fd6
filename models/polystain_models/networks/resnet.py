"""The ResNet generator of CycleGAN, pix2pix, CUT and ASP, cut into an encoder and a decoder.

The defaults are ASP's. `antialias` resizes with fixed blur filters in place of strides. `affine` gives each
norm a scale and a shift, which is what batch norm amounts to on one image.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

from polystain_models.networks.base import Decoder, Encoder
from polystain_models.networks.layers import (
    BlurDown,
    InstanceNorm,
    PixelConv,
    ReflectedConv,
    Stage,
    asp_weights,
    initialise,
    reflect,
)


@dataclass(frozen=True)
class Style:
    """What tells one published generator from another, beyond the settings."""

    activation: Callable[[], nn.Module]
    up_kernel: int
    weights: Callable[[Tensor], Tensor]

    def stage(self, conv: nn.Conv2d | nn.ConvTranspose2d, affine: bool, blur: bool = False) -> Stage:
        width = conv.out_channels
        return Stage(conv, InstanceNorm(width, affine), self.activation(), BlurDown(width) if blur else None)


_RELU_STYLE = Style(partial(nn.ReLU, inplace=True), up_kernel=3, weights=asp_weights)


class Block(nn.Module):
    def __init__(self, width: int, affine: bool, style: Style) -> None:
        super().__init__()
        self.first = style.stage(ReflectedConv(width, width, 3), affine)
        self.second = Stage(ReflectedConv(width, width, 3), InstanceNorm(width, affine))

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x))
        return change.add_(x)


class ResnetEncoder(Encoder):
    kind = "resnet.encoder"
    style = _RELU_STYLE

    def __init__(
        self, blocks: int = 5, width: int = 64, antialias: bool = True, affine: bool = False
    ) -> None:
        super().__init__(blocks=blocks, width=width, antialias=antialias, affine=affine)
        self.channels = 4 * width
        self.layer_channels = (3, 2 * width, self.channels, self.channels, self.channels)
        self.stem = self.style.stage(ReflectedConv(3, width, 7), affine)
        self.to_half, self.to_quarter = (
            self.style.stage(nn.Conv2d(inputs, 2 * inputs, 3, 1 if antialias else 2, 1), affine, antialias)
            for inputs in (width, 2 * width)
        )
        self.blocks = nn.Sequential(*(Block(self.channels, affine, self.style) for _ in range(blocks)))
        initialise(self, self.style.weights)

    def forward(self, image: Tensor) -> Tensor:
        features: Tensor = self.blocks(self.to_quarter(self.to_half(self.stem(image))))
        return features

    def layers(self, image: Tensor) -> list[Tensor]:
        """The padded image, the two widening convolutions before their norms, and the first and last block.
        With five blocks, these are the layers of CUT and ASP."""
        wide = self.to_half.conv(self.stem(image))
        wider = self.to_quarter.conv(self.to_half.finish(wide))
        first = self.blocks[0](self.to_quarter.finish(wider))
        return [reflect(image, 3), wide, wider, first, self.blocks[1:](first)]


class ResnetDecoder(Decoder):
    kind = "resnet.decoder"
    style = _RELU_STYLE

    def __init__(
        self, blocks: int = 1, width: int = 64, antialias: bool = True, affine: bool = False
    ) -> None:
        super().__init__(blocks=blocks, width=width, antialias=antialias, affine=affine)
        self.blocks = nn.Sequential(*(Block(4 * width, affine, self.style) for _ in range(blocks)))
        # The published (1, 3, 3, 1) filter is bilinear interpolation.
        self.enlarge = nn.Upsample(scale_factor=2, mode="bilinear") if antialias else nn.Identity()
        kernel = self.style.up_kernel
        self.to_half, self.to_full = (
            self.style.stage(
                nn.Conv2d(2 * outputs, outputs, 3, padding=1)
                if antialias
                else nn.ConvTranspose2d(
                    2 * outputs, outputs, kernel, 2, padding=1, output_padding=kernel % 2
                ),
                affine,
            )
            for outputs in (2 * width, width)
        )
        self.to_pixels = Stage(PixelConv(width), activation=nn.Tanh())
        initialise(self, self.style.weights)

    def forward(self, features: Tensor) -> Tensor:
        half = self.to_half(self.enlarge(self.blocks(features)))
        image: Tensor = self.to_pixels(self.to_full(self.enlarge(half)))
        return image
