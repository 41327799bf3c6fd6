"""A finished stain's heads, and the scale that turns its signals into confidence.

The heads learn on training tissue; every threshold and the scale come from held-out tissue.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from polystain.device import as_rgb
from polystain.evaluation.errors import JUDGED_PX, colour_error, dab_error
from polystain.inference.networks import realism
from polystain.training.calibration.fitting import fit_head, fit_logistic
from polystain.training.calibration.observer import Observer, tissue_of
from polystain.training.colour import density, from_density, recolour, scale_dyes
from polystain.training.generators.batches import Data, StainData
from polystain_models.calibration import StainCalibration
from polystain_models.manifest import CELL_PX
from polystain_models.networks.base import Decoder, Discriminator, Encoder
from polystain_models.networks.heads import Head, cell_statistics, smoothed, with_image_statistics

OWN_FLAGGED = 0.02
"""The share of a stain's own held-out tissue that its familiarity threshold flags."""
_CELLS = JUDGED_PX // CELL_PX
_CELLS_KEPT = 0.25
"""Neighbouring cells are nearly alike, so a sample of them teaches as much."""


@dataclass(frozen=True)
class StainTrust:
    error_head: Head | None
    familiarity_head: Head | None
    calibration: StainCalibration


class StainCalibrator:
    def __init__(
        self,
        own: StainData,
        data: Data,
        encoder: Encoder,
        decoder: Decoder,
        discriminator: Discriminator,
        device: torch.device,
    ) -> None:
        self._own, self._recipe = own, own.recipe
        self._encoder, self._decoder, self._discriminator = encoder, decoder, discriminator
        cases = {source.case for source in own.train.he + own.val.he}
        self._other_he = [source for source in data.he if source.case not in cases]
        self._see = Observer(own.recipe, device, own.train.he + self._other_he)
        self._count = own.recipe.trust.head_tiles

    @torch.no_grad()
    def calibrate(self) -> StainTrust:
        own = self._own
        error_head = self._fit_error_head() if own.pairs and own.val.pairs else None
        scale = self._scale_by_error(error_head) if error_head else self._scale_by_realism()
        familiarity_head = self._fit_familiarity_head() if self._other_he else None
        limits = self._familiarity_limits(familiarity_head) if familiarity_head else {}
        return StainTrust(error_head, familiarity_head, StainCalibration(**scale, **limits))

    def _statistics(self, he: Tensor) -> Tensor:
        with self._see.autocast:
            return cell_statistics(self._encoder(he)).cpu()

    def _stained(self, he: Tensor) -> tuple[Tensor, Tensor]:
        """The virtual stain, and what its error head sees."""
        with self._see.autocast:
            features = self._encoder(he)
            fake = self._decoder(features).clamp(-1, 1)
        return fake, with_image_statistics(cell_statistics(features), fake).cpu()

    def _realism(self, image: Tensor) -> Tensor:
        with self._see.autocast:
            return realism(self._discriminator.cells(image))[:, 0].cpu()

    def _errors(self, fake: Tensor, real: NDArray[np.uint8]) -> Tensor:
        """For each cell, its square's error as a multiple of what counts as wrong."""
        measure = dab_error if self._own.stain.judged_by == "dab" else colour_error
        squares = torch.from_numpy(
            np.stack([measure(*pair) for pair in zip(as_rgb(fake), real, strict=True)])
        )
        return squares.repeat_interleave(_CELLS, 1).repeat_interleave(_CELLS, 2)

    def _fit_error_head(self) -> Head:
        inputs, targets = [], []
        for he, real in self._see.pairs(self._own.pairs, self._count):
            fake, statistics = self._stained(recolour(self._see.images(he), 0.7 * self._recipe.colour_jitter))
            kept = _sampled(tissue_of(he))
            inputs.append(statistics[kept])
            # A soft edge lets near misses teach too.
            targets.append(torch.sigmoid(4 * torch.log(self._errors(fake, real)[kept] + 0.02)))
        return fit_head(torch.cat(inputs), torch.cat(targets))

    def _scale_by_error(self, head: Head) -> dict[str, float]:
        signals, right = [], []
        for he, real in self._see.pairs(self._own.val.pairs, self._count // 4):
            fake, statistics = self._stained(self._see.images(he))
            tissue = tissue_of(he)
            signals.append(torch.stack([self._realism(fake), -head(statistics)], dim=-1)[tissue])
            right.append(self._errors(fake, real)[tissue] <= 1)
        bias, (realism_weight, error_weight) = fit_logistic(torch.cat(signals), torch.cat(right).float())
        return {"bias": bias, "realism_weight": realism_weight, "error_weight": -error_weight}

    def _scale_by_realism(self) -> dict[str, float]:
        """With no pairs there is no error to measure. One half is then the realism that 95% of the real stain's
        held-out cells exceed."""
        tiles = self._see.tiles(self._own.val.stained, self._count // 8)
        scores = torch.cat([self._realism(self._see.images(rgb))[tissue_of(rgb)] for rgb in tiles])
        weight = 1 / max(float(scores.std()), 0.02)
        return {"bias": -weight * float(scores.quantile(0.05)), "realism_weight": weight}

    def _fit_familiarity_head(self) -> Head:
        familiar, strange = (
            torch.cat([self._statistics(image)[_sampled(tissue_of(rgb))] for rgb, image in examples])
            for examples in (self._familiar(), self._strange())
        )
        return fit_head(
            torch.cat([familiar, strange]), torch.cat([torch.ones(len(familiar)), torch.zeros(len(strange))])
        )

    def _familiar(self) -> Iterator[tuple[NDArray[np.uint8], Tensor]]:
        """Only colours well inside those that the stain was trained on. Half take the outline of other tissue, or
        a stain that learned from a resection would find every edge strange."""
        see = self._see
        owns, others = (see.tiles(sources, self._count) for sources in (self._own.train.he, self._other_he))
        for own_rgb, other_rgb in zip(owns, others, strict=True):
            rgb = _in_outline_of(own_rgb, other_rgb) if see.rng.random() < 0.5 else own_rgb
            yield rgb, recolour(see.images(rgb), 0.6 * self._recipe.colour_jitter * torch.rand(len(rgb)))

    def _strange(self) -> Iterator[tuple[NDArray[np.uint8], Tensor]]:
        """Other tissue, as it is and in this stain's own colours, so that the head must learn the tissue too;
        and the stain's own tissue in colours beyond those that it was trained on."""
        see, jitter = self._see, self._recipe.colour_jitter
        others, owns = (
            see.tiles(sources, self._count // 2) for sources in (self._other_he, self._own.train.he)
        )
        for other_rgb, own_rgb in zip(others, owns, strict=True):
            other, own = see.images(other_rgb), see.images(own_rgb)
            yield other_rgb, recolour(_in_colours_of(other, own), 0.5)
            if see.rng.random() < 0.5:
                yield other_rgb, recolour(other, 2)
            else:
                angle, distance = see.rng.uniform(0, 2 * np.pi), 0.2 + 0.4 * jitter + see.rng.exponential(0.3)
                shifted = scale_dyes(own, np.exp(distance * np.cos(angle)), np.exp(distance * np.sin(angle)))
                yield own_rgb, recolour(shifted, 2 * jitter)

    def _familiarity_limits(self, head: Head) -> dict[str, float]:
        tiles = [
            logits[tissue]
            for rgb in self._see.tiles(self._own.val.he, self._count // 3)
            for logits, tissue in zip(
                smoothed(head(self._statistics(self._see.images(rgb)))), tissue_of(rgb), strict=True
            )
            if tissue.any()
        ]
        # Where the head itself leans towards other tissue, a cell is flagged however few of its own that spares.
        below = max(float(torch.cat(tiles).quantile(OWN_FLAGGED)), 0.0)
        shares = [float((logits < below).float().mean()) for logits in tiles]
        # Single tiles vary more than slides do, so a limit that nearly all of them meet is safe for a slide.
        return {
            "unfamiliar_below": below,
            "unfamiliar_share": float(np.clip(np.quantile(shares, 0.97), 0.25, 0.4)),
        }


def _sampled(tissue: Tensor) -> Tensor:
    return tissue & (torch.rand(tissue.shape) < _CELLS_KEPT)


def _in_outline_of(rgb: NDArray[np.uint8], models: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Each tile with its model's glass."""
    tissue = F.interpolate(tissue_of(models)[:, None].float(), scale_factor=CELL_PX, mode="bilinear")
    return np.where(tissue[:, 0, ..., None].numpy() > 0.5, rgb, models)


def _in_colours_of(images: Tensor, models: Tensor) -> Tensor:
    """Each channel's density scaled to the model's mean."""
    own, wanted = density(images), density(models)
    gain = wanted.mean((2, 3), keepdim=True) / own.mean((2, 3), keepdim=True).clamp(min=0.05)
    return from_density(own * gain.clamp(0.3, 4))
