"""A recipe's data, and the batches that are drawn from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from polystain.device import to_images
from polystain.training.colour import recolour
from polystain.training.losses.masks import stain_mask
from polystain.training.recipe import Recipe, StainRecipe
from polystain.training.sources import Pictures, Source, by_case, draw, read_splits
from polystain.training.tiles import cut
from polystain_models.errors import PolystainError
from polystain_models.manifest import CELL_PX


@dataclass(frozen=True)
class Batch:
    he: Tensor
    """Recoloured: what the networks get."""
    original: Tensor
    stained: Tensor
    paired: bool
    glass: Tensor
    """The stain's glass, as an image's three values."""


class StainData:
    """One stain's patches. A batch is wholly paired or wholly unpaired; a run mixes both."""

    def __init__(self, stain: StainRecipe, recipe: Recipe) -> None:
        self.stain, self.recipe = stain, recipe
        self.train, self.val = read_splits(stain.data, recipe)
        if not (self.train.he and self.train.stained and self.val.he and self.val.stained):
            raise PolystainError(
                "invalid_dataset",
                f"{stain.data} needs both H&E (A) and stained (B) images in each of its parts",
            )
        self.pairs = self.train.pairs if stain.pairs else []
        # Pairs teach far more than unpaired patches, so even a few get half of the batches.
        self.paired_share = max(0.5, len(self.pairs) / len(self.train.he)) if self.pairs else 0.0
        self._stained_by_case = by_case(self.train.stained)
        self._spots = (
            [self._masked_cells(stained) for _, stained in self.pairs] if stain.favour_masked else []
        )

    def _masked_cells(self, source: Source) -> NDArray[np.intp]:
        """The row and column, in pixels, of each cell that is mostly inside the mask."""
        mask = stain_mask(
            to_images(source.read()[None, ::2, ::2].copy(), torch.device("cpu")), self.stain.mask
        )
        return (
            np.argwhere(F.avg_pool2d(mask.float(), CELL_PX // 2)[0, 0].numpy() > 0.5) * CELL_PX + CELL_PX // 2
        )

    def _pair(self, rng: np.random.Generator) -> NDArray[np.uint8]:
        # Capped, or a few patches that are positive all over would crowd out those with one small duct.
        weights = np.array([min(len(spots), 24) for spots in self._spots])
        if weights.any() and rng.random() < self.stain.favour_masked:
            index = int(rng.choice(len(weights), p=weights / weights.sum()))
            spot = self._spots[index][rng.integers(len(self._spots[index]))]
        else:
            index, spot = int(rng.integers(len(self.pairs))), None
        return cut(self.pairs[index], self.recipe.tile_px, rng, self.recipe.turns, spot)

    @cached_property
    def glass_rgb(self) -> tuple[int, int, int]:
        """The stain's glass: the median of the brightest twentieth of its patches' pixels."""
        sources = draw(self.train.stained, 64, np.random.default_rng(0))
        pixels = np.concatenate([source.read()[::8, ::8].reshape(-1, 3) for source in sources])
        darkest = pixels.min(1)
        red, green, blue = (
            np.median(pixels[darkest >= np.percentile(darkest, 95)], axis=0).astype(int).tolist()
        )
        return red, green, blue

    def batch(self, paired: bool, rng: np.random.Generator, device: torch.device) -> Batch:
        recipe = self.recipe
        side, turns = recipe.tile_px, recipe.turns
        if paired:
            both = [self._pair(rng) for _ in range(recipe.batch)]
        else:
            both = []
            for source in draw(self.train.he, recipe.batch, rng):
                partners = self._stained_by_case.get(source.case, self.train.stained)
                partner = partners[rng.integers(len(partners))]
                both.append(np.concatenate([cut([each], side, rng, turns) for each in (source, partner)]))
        original, stained = (to_images(each, device) for each in np.stack(both, axis=1))
        he = recolour(original, recipe.colour_jitter) if recipe.colour_jitter else original
        return Batch(he, original, stained, paired, torch.tensor(self.glass_rgb, device=device) / 127.5 - 1)


class Data:
    """Everything that a recipe reads."""

    def __init__(self, recipe: Recipe) -> None:
        self.stains = [StainData(stain, recipe) for stain in recipe.stains]
        splits = [(each.train, each.val) for each in self.stains]
        self.pictures = Pictures.of(splits, [1] * len(splits), recipe)
        self.he = self.pictures.he.sources
