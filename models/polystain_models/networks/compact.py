"""`compact`: our own small networks.

They have no normalisation, so a pixel's result depends on its surroundings only, never on the window that it
was computed in. That lets overlapping windows share their work.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polystain_models.calibration import FAULTS, SCALES
from polystain_models.networks.base import Decoder, Discriminator, Encoder, Network
from polystain_models.networks.convolution import Conv, Stem, ToPixels
from polystain_models.networks.layers import LUMA, local_mean

_LEAK = 0.2


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Conv(width, width, 3)
        self.second = Conv(width, width, 3, gain=0.1)  # starts near the identity, in place of normalisation

    def forward(self, x: Tensor) -> Tensor:
        return self.second.added(self.first.rectified(x), x)


class CompactEncoder(Encoder):
    """Detail at a quarter of the image's size, plus context from an eighth and a sixteenth."""

    kind = "compact.encoder"
    integer_ends = ()

    def __init__(self, width: int = 48, deeper: bool = False, symmetric: bool = False) -> None:
        """`deeper` adds a block at a sixteenth and one at an eighth, which telling kinds of cell apart needs.
        `symmetric` is for kernels that come in four turns: it centres the strides, and needs no last block."""
        super().__init__(width=width, deeper=deeper, symmetric=symmetric)
        self.symmetric = symmetric
        self.channels = width
        self.layer_channels = (3, width, width)
        middle, deep = 2 * width, 8 * width // 3
        self.stem = Stem(3, width)
        self.detail = Block(width)
        self.to_middle, self.middle = Conv(width, middle, 3 + symmetric, stride=2), Block(middle)
        self.to_deep = Conv(middle, deep, 3 + symmetric, stride=2)
        self.deep = nn.Sequential(*(Block(deep) for _ in range(2 + deeper)))
        self.from_deep = Conv(deep, middle, 1, gain=0.5)
        self.context = Block(middle) if deeper else nn.Identity()
        self.from_middle = Conv(middle, width, 1, gain=0.5)
        self.merge = nn.Identity() if symmetric else Block(width)

    def levels(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The detail, the context at an eighth, and the features that are made of both."""
        detail = self.detail(self.stem(image))
        middle = self.middle(self.to_middle.rectified(detail))
        deep = self.deep(self.to_deep.rectified(middle))
        middle = self.context(self.from_deep.added(deep, middle, enlarge=True)).relu_()
        merged = self.from_middle.added(middle, detail, enlarge=True)
        return detail, middle, self.merge(merged)

    def layers(self, image: Tensor) -> list[Tensor]:
        detail, _, features = self.levels(image)
        return [image, detail, features]

    def forward(self, image: Tensor) -> Tensor:
        return self.layers(image)[-1]


class CompactDecoder(Decoder):
    """Its output is not squashed; whoever turns it into pixels clamps it."""

    kind = "compact.decoder"

    def __init__(self, width: int = 48) -> None:
        super().__init__(width=width)
        self.blocks = nn.Sequential(Block(width), Block(width))
        self.to_pixels = ToPixels(width)

    def forward(self, features: Tensor) -> Tensor:
        image: Tensor = self.to_pixels(self.blocks(features))
        return image


class Tower(nn.Module):
    def __init__(self, bands: int) -> None:
        super().__init__()
        self.stem = Stem(bands, 32)
        self.to_fine, self.fine_score = Conv(32, 48, 4, stride=2), Conv(48, 1, 1, gain=0.3)
        self.to_cells, self.context = Conv(48, 64, 4, stride=2), Conv(64, 64, 3)
        self.score = Conv(64, 1, 3, gain=0.3)

    def features(self, image: Tensor, stem_weight: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Per 8 px, and per cell."""
        fine = self.to_fine.rectified(self.stem.rectified(image, _LEAK, stem_weight), _LEAK)
        return fine, self.context.rectified(self.to_cells.rectified(fine, _LEAK), _LEAK)


class CompactDiscriminator(Discriminator):
    """The multi-staining paper's two towers, luminance and RGB, made small and local."""

    kind = "compact.discriminator"
    tap_weights = (0.4, 0.6)
    integer_ends = ("context", "score", "near", "faults.0", "faults.2")
    luma: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.luminance, self.rgb = Tower(1), Tower(3)
        self.register_buffer("luma", torch.tensor(LUMA).view(1, 3, 1, 1), persistent=False)

    def _features(self, image: Tensor) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        # Luminance is linear in RGB, so it folds into the first kernel and no grey image is made.
        weight = self.luminance.stem.weight * self.luma
        return self.luminance.features(image, weight), self.rgb.features(image)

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
        self.near = Conv(128, 64, 1)
        self.faults = nn.Sequential(
            Conv(128, 64, 3), nn.ReLU(inplace=True), Conv(64, 1 + len(FAULTS), 1, gain=0.3)
        )

    def diagnose(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """`cells`, and per cell the logits of "clean" followed by each of FAULTS."""
        (_, grey), (_, colour) = self._features(image)
        near = self.near.rectified(torch.cat([grey, colour], dim=1))
        around = local_mean(near, 5)
        return self._scores(grey, colour), self.faults(torch.cat([near, around], dim=1))


class ScaleGauge(Network):
    """Tells from the size of cells whether a stated µm/px is right. It halves the image first, so that it can
    learn finer scales from its training slides without enlarging them, which would show as blur."""

    kind = "compact.scale_gauge"
    integer_ends = ("to_logits",)

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            Conv(inputs, outputs, 4, stride=2) for inputs, outputs in ((3, 32), (32, 64), (64, 96))
        )
        self.blocks = nn.Sequential(Block(96), Block(96))
        self.to_logits = Conv(96, len(SCALES), 1, gain=0.3)

    def of_halved(self, image: Tensor) -> Tensor:
        for stage in self.stages:
            image = cast(Conv, stage).rectified(image)
        logits: Tensor = self.to_logits(self.blocks(image).relu_())
        return logits

    def forward(self, image: Tensor) -> Tensor:
        """Per cell, the logits of SCALES."""
        return self.of_halved(F.avg_pool2d(image, 2))
