"""Small heads that judge a stain, cell by cell, from pooled features."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polystain_models.networks.base import Network
from polystain_models.networks.layers import local_mean

AROUND_CELLS = 5


def cell_statistics(features: Tensor) -> Tensor:
    """Each channel's mean and deviation, in a cell and in the 80 px around it: (N, h, w, 4C), float32."""
    moments = torch.cat([F.avg_pool2d(each, 4) for each in (features, features * features)], 1).float()
    around = local_mean(moments, AROUND_CELLS)
    statistics = []
    for mean, square in (moments.chunk(2, dim=1), around.chunk(2, dim=1)):
        # The floor keeps half-precision rounding in flat areas from showing as texture.
        statistics += [mean, (square - 0.98 * mean * mean).clamp_(min=0).sqrt_()]
    return torch.cat([each.movedim(1, -1) for each in statistics], dim=-1)


def with_image_statistics(statistics: Tensor, image: Tensor) -> Tensor:
    """What an error head sees: the features' statistics and those of the stain that was made from them."""
    return torch.cat([statistics, cell_statistics(image[..., 1::4, 1::4].float())], dim=-1)


def smoothed(logits: Tensor) -> Tensor:
    """(N, h, w), averaged over the cells around each: tissue is unfamiliar by the area, and single cells are noisy."""
    return local_mean(logits[:, None], AROUND_CELLS)[:, 0]


class Head(Network):
    """One logit for each vector of statistics along the last axis."""

    kind = "head"
    centre: Tensor
    spread: Tensor

    def __init__(self, inputs: int, width: int = 64) -> None:
        super().__init__(inputs=inputs, width=width)
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))
        self.hidden = nn.Linear(inputs, width)
        self.logit = nn.Linear(width, 1)

    def forward(self, statistics: Tensor) -> Tensor:
        hidden = self.hidden((statistics - self.centre) / self.spread).relu_()
        logit: Tensor = self.logit(F.dropout(hidden, 0.2, self.training))
        return logit.squeeze(-1)
