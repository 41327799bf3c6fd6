"""`compact`: our own small networks.

They have no normalisation, so a pixel's result depends on its surroundings only, never on the window that it
was computed in. That lets overlapping windows share their work.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polystain_models.calibration import FAULTS
from polystain_models.networks.base import Decoder, Discriminator, Encoder
from polystain_models.networks.layers import LUMA


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, gain: float = 1.0) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - stride + 1) // 2)
    nn.init.normal_(conv.weight, std=gain * (2 / (inputs * kernel**2)) ** 0.5)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _conv(width, width, 3)
        self.second = _conv(width, width, 3, gain=0.1)  # starts near the identity, in place of normalisation

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x).relu_())
        return change.add_(x)


class CompactEncoder(Encoder):
    """Detail at a quarter of the image's size, plus context from an eighth and a sixteenth."""

    kind = "compact.encoder"

    def __init__(self, width: int = 48) -> None:
        super().__init__(width=width)
        self.channels = width
        self.layer_channels = (3, width, width)
        middle, deep = 2 * width, 8 * width // 3
        self.stem = _conv(3, width, 8, stride=4)
        self.detail = Block(width)
        self.to_middle, self.middle = _conv(width, middle, 3, stride=2), Block(middle)
        self.to_deep, self.deep = _conv(middle, deep, 3, stride=2), nn.Sequential(Block(deep), Block(deep))
        self.from_deep = _conv(deep, middle, 1, gain=0.5)
        self.from_middle = _conv(middle, width, 1, gain=0.5)
        self.merge = Block(width)

    def layers(self, image: Tensor) -> list[Tensor]:
        detail = self.detail(self.stem(image))
        middle = self.middle(self.to_middle(detail).relu_())
        deep = self.deep(self.to_deep(middle).relu_())
        middle = F.interpolate(self.from_deep(deep), scale_factor=2).add_(middle).relu_()
        merged = F.interpolate(self.from_middle(middle), scale_factor=2).add_(detail)
        return [image, detail, self.merge(merged)]

    def forward(self, image: Tensor) -> Tensor:
        return self.layers(image)[-1]


class CompactDecoder(Decoder):
    """Its output is not squashed; whoever turns it into pixels clamps it."""

    kind = "compact.decoder"

    def __init__(self, width: int = 48) -> None:
        super().__init__(width=width)
        self.blocks = nn.Sequential(Block(width), Block(width))
        self.to_pixels = _conv(width, 3 * 16, 3, gain=0.05)
        with torch.no_grad():  # the 16 pixels of a cell start alike, which keeps a checkerboard from forming
            self.to_pixels.weight.copy_(self.to_pixels.weight[::16].repeat_interleave(16, dim=0))

    def forward(self, features: Tensor) -> Tensor:
        return F.pixel_shuffle(self.to_pixels(self.blocks(features)), 4)


class Tower(nn.Module):
    def __init__(self, bands: int) -> None:
        super().__init__()
        self.stem = _conv(bands, 32, 8, stride=4)
        self.to_fine, self.fine_score = _conv(32, 48, 4, stride=2), _conv(48, 1, 1, gain=0.3)
        self.to_cells, self.context = _conv(48, 64, 4, stride=2), _conv(64, 64, 3)
        self.score = _conv(64, 1, 3, gain=0.3)

    def rest(self, stem: Tensor) -> tuple[Tensor, Tensor]:
        """From the stem's output to features per 8 px and per cell."""
        fine = F.leaky_relu_(self.to_fine(F.leaky_relu_(stem, 0.2)), 0.2)
        return fine, F.leaky_relu_(self.context(F.leaky_relu_(self.to_cells(fine), 0.2)), 0.2)


class CompactDiscriminator(Discriminator):
    """The multi-staining paper's two towers, luminance and RGB, made small and local."""

    kind = "compact.discriminator"
    tap_weights = (0.4, 0.6)

    def __init__(self) -> None:
        super().__init__()
        self.luminance, self.rgb = Tower(1), Tower(3)

    def _features(self, image: Tensor) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        # Luminance is linear in RGB, so it folds into the first kernel and no grey image is made.
        stem = self.luminance.stem
        weight = stem.weight * stem.weight.new_tensor(LUMA).view(1, 3, 1, 1)
        grey = self.luminance.rest(F.conv2d(image, weight, stem.bias, stem.stride, stem.padding))
        return grey, self.rgb.rest(self.rgb.stem(image))

    def _scores(self, grey: Tensor, colour: Tensor) -> Tensor:
        return torch.cat([self.luminance.score(grey), self.rgb.score(colour)], dim=1)

    def forward(self, image: Tensor) -> list[Tensor]:
        (grey_fine, grey), (colour_fine, colour) = self._features(image)
        fine = torch.cat([self.luminance.fine_score(grey_fine), self.rgb.fine_score(colour_fine)], dim=1)
        return [fine, self._scores(grey, colour)]

    def cells(self, image: Tensor) -> Tensor:
        (_, grey), (_, colour) = self._features(image)
        return self._scores(grey, colour)


class InputDiscriminator(CompactDiscriminator):
    """The H&E discriminator. It also names what is wrong, so that QC can give a reason."""

    kind = "compact.input_discriminator"

    def __init__(self) -> None:
        super().__init__()
        self.near = _conv(128, 64, 1)
        self.faults = nn.Sequential(
            _conv(128, 64, 3), nn.ReLU(inplace=True), _conv(64, 1 + len(FAULTS), 1, gain=0.3)
        )

    def diagnose(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """`cells`, and per cell the logits of "clean" followed by each of FAULTS."""
        (_, grey), (_, colour) = self._features(image)
        near = self.near(torch.cat([grey, colour], dim=1)).relu_()
        around = F.avg_pool2d(near, 5, stride=1, padding=2, count_include_pad=False)
        return self._scores(grey, colour), self.faults(torch.cat([near, around], dim=1))
