"""`paper`: ComboGAN, which the multi-staining paper uses as published.

Its generator is the ResNet generator with nine blocks, a learned slope in each activation, and 4 × 4
transposed convolutions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polystain_models.manifest import CELL_PX
from polystain_models.networks.base import Discriminator
from polystain_models.networks.layers import LUMA, Blur, InstanceNorm, Stage, combogan_weights, initialise
from polystain_models.networks.resnet import ResnetDecoder, ResnetEncoder, Style

_PRELU_STYLE = Style(nn.PReLU, up_kernel=4, weights=combogan_weights)

# ComboGAN calls this a Gaussian, but makes it with reflecting borders, which leaves nearly a box.
_RGB_BLUR = (0.19972915, 0.20010448, 0.20033273, 0.20010448, 0.19972915)


class PaperEncoder(ResnetEncoder):
    kind = "paper.encoder"
    style = _PRELU_STYLE

    def __init__(
        self, blocks: int = 4, width: int = 64, antialias: bool = False, affine: bool = False
    ) -> None:
        super().__init__(blocks, width, antialias, affine)


class PaperDecoder(ResnetDecoder):
    kind = "paper.decoder"
    style = _PRELU_STYLE

    def __init__(
        self, blocks: int = 5, width: int = 64, antialias: bool = False, affine: bool = False
    ) -> None:
        super().__init__(blocks, width, antialias, affine)


class Tower(nn.Module):
    """Each of the three middle stages has one extra channel, which is its tap and goes no further."""

    def __init__(self, bands: int, width: int, affine: bool) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, stride: int) -> Stage:
            return Stage(nn.Conv2d(inputs, outputs, 4, stride, 2), InstanceNorm(outputs, affine), nn.PReLU())

        self.stem = Stage(nn.Conv2d(bands, width, 4, 2, 2), activation=nn.PReLU())
        self.tapped = nn.ModuleList(stage(width * n, 2 * width * n + 1, 2) for n in (1, 2, 4))
        self.context = stage(8 * width, 8 * width, 1)
        self.score = Stage(nn.Conv2d(8 * width, 1, 4, 1, 2))

    def forward(self, image: Tensor) -> list[Tensor]:
        x, taps = self.stem(image), []
        for stage in self.tapped:
            x = stage(x)
            taps.append(x[:, -1:])
            x = x[:, :-1]
        return [*taps, self.score(self.context(x))]


class PaperDiscriminator(Discriminator):
    """One tower sees luminance, for texture; the other a blurred image, for colour."""

    kind = "paper.discriminator"
    tap_weights = (1 / 44, 2 / 44, 3 / 44, 5 / 44)
    luma: Tensor

    def __init__(self, width: int = 64, affine: bool = False) -> None:
        super().__init__(width=width, affine=affine)
        self.register_buffer("luma", torch.tensor(LUMA).view(1, 3, 1, 1), persistent=False)
        self.blur = Blur(3, _RGB_BLUR)
        self.luminance, self.rgb = Tower(1, width, affine), Tower(3, width, affine)
        initialise(self, combogan_weights)

    def forward(self, image: Tensor) -> list[Tensor]:
        grey = self.luminance(F.conv2d(image, self.luma))
        colour = self.rgb(self.blur(F.pad(image, (2, 2, 2, 2))))
        return [torch.cat(pair, dim=1) for pair in zip(grey, colour, strict=True)]

    def cells(self, image: Tensor) -> Tensor:
        # Score j is centred on pixel 16j − 23.5, so the first two lie outside the image.
        rows, columns = (side // CELL_PX for side in image.shape[2:])
        return self.forward(image)[-1][..., 2 : 2 + rows, 2 : 2 + columns]
