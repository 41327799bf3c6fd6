"""PatchNCE, and the adaptive supervised form of it (ASP)."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from polystain_models.schema import Record

TEMPERATURE = 0.07
EMBEDDING_WIDTH = 256


class AdaptiveWeights(Record):
    """w = (1 − g) + g·h(c). As training goes on (g), positions where the generated and the real stain
    disagree (similarity c) count for less, since there the two sections probably differ."""

    schedule: Literal["zero", "linear", "sigmoid", "lambda"] = "lambda"
    weight: Literal["uniform", "linear", "top", "bell"] = "linear"
    start: float = Field(default=0.75, ge=0, lt=1)
    """k: the share of training after which the `lambda` schedule begins to rise."""

    def strength(self, progress: float) -> float:
        """g, at this share of training."""
        return {
            "zero": 0.0,
            "linear": progress,
            "sigmoid": 1 / (1 + math.exp(-10 * (progress - 0.5))),
            "lambda": max(0.0, (progress - self.start) / (1 - self.start)),
        }[self.schedule]

    def trust(self, similarity: Tensor) -> Tensor:
        """h, for cosine similarities."""
        match self.weight:
            case "uniform":
                return torch.ones_like(similarity)
            case "linear":
                return similarity.clamp_min(0)
            case "top":
                return (1 - (1 - similarity.clamp_min(0)).square()).sqrt()
            case "bell":
                return (-8 * (similarity - 0.5).square()).exp() / math.sqrt(2 * math.pi)

    def weights(self, similarity: Tensor, progress: float) -> Tensor:
        """w, scaled to a mean of 1; all zero if nothing is trusted."""
        strength = self.strength(progress)
        weights = 1 - strength + strength * self.trust(similarity.detach())
        return weights / weights.mean().clamp_min(1e-12)


class PatchSampler(nn.Module):
    """One projection head per layer. Positions come from torch's global generator."""

    def __init__(self, layer_channels: Sequence[int], patches: int = 256) -> None:
        super().__init__()
        self.patches = patches
        self.heads = nn.ModuleList(
            nn.Sequential(_linear(channels), nn.ReLU(), _linear(EMBEDDING_WIDTH))
            for channels in layer_channels
        )

    def forward(
        self, query_layers: Sequence[Tensor], key_layers: Sequence[Tensor]
    ) -> list[tuple[Tensor, Tensor]]:
        """Per layer, unit queries and keys, (N, patches, width), at positions that the whole batch shares.
        Keys carry no gradient."""
        pairs = []
        for head, query, key in zip(self.heads, query_layers, key_layers, strict=True):
            positions = torch.randperm(query.shape[2] * query.shape[3])[: self.patches].to(query.device)
            with torch.no_grad():
                keys = _embed(head, key, positions)
            pairs.append((_embed(head, query, positions), keys))
        return pairs


def patch_nce(
    sampler: PatchSampler,
    query_layers: Sequence[Tensor],
    key_layers: Sequence[Tensor],
    adaptive: AdaptiveWeights | None = None,
    progress: float = 0.0,
) -> Tensor:
    """Each generated patch (query) must pick the key at its own position from its image's other keys.

    Keys are the H&E's layers for PatchNCE, and the real stain's for the supervised loss. `progress` is the
    share of training done.
    """
    terms = []
    with torch.autocast(query_layers[0].device.type, enabled=False):
        for queries, keys in sampler(query_layers, key_layers):
            similarities = queries @ keys.mT
            losses = -(similarities / TEMPERATURE).log_softmax(-1).diagonal(dim1=1, dim2=2)
            if adaptive:
                losses = losses * adaptive.weights(similarities.diagonal(dim1=1, dim2=2), progress)
            terms.append(losses.mean())
    return torch.stack(terms).mean()


def _embed(head: nn.Module, layer: Tensor, positions: Tensor) -> Tensor:
    patches = layer.flatten(2).mT.index_select(1, positions)
    return F.normalize(head(patches.float()), dim=-1, eps=1e-7)


def _linear(inputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, EMBEDDING_WIDTH)
    nn.init.xavier_normal_(layer.weight, gain=0.02)
    nn.init.zeros_(layer.bias)
    return layer
