"""Running finished networks over random tiles, as the engine would, to gather what calibration needs."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from polystain.device import to_images
from polystain.evaluation.errors import JUDGED_PX
from polystain.tissue import USUAL_GLASS_RGB, tissue_cells
from polystain.training.optimising import mixed_precision
from polystain.training.recipe import Run
from polystain.training.sources import Source, draw
from polystain.training.tiles import cut

TILE_PX = 256
BATCH = 4


class Observer:
    def __init__(self, recipe: Run, device: torch.device, sources: Sequence[Source]) -> None:
        """`sources` tell how large a tile can be."""
        self.device = device
        self.autocast = mixed_precision(recipe, device)
        self.rng = np.random.default_rng(recipe.seed)
        smallest = min(min(source.read().shape[:2]) for source in draw(sources, 64, self.rng))
        self.side_px = min(TILE_PX, smallest // JUDGED_PX * JUDGED_PX)

    def tiles(self, sources: Sequence[Source], count: int) -> Iterator[NDArray[np.uint8]]:
        """About `count` tiles, in batches."""
        for _ in range(-(-count // BATCH)):
            yield np.concatenate(
                [cut([each], self.side_px, self.rng) for each in draw(sources, BATCH, self.rng)]
            )

    def pairs(
        self, pairs: Sequence[tuple[Source, Source]], count: int
    ) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.uint8]]]:
        for _ in range(-(-count // BATCH)):
            chosen = self.rng.integers(len(pairs), size=BATCH).tolist()
            he, stained = np.stack([cut(pairs[i], self.side_px, self.rng) for i in chosen], axis=1)
            yield he, stained

    def images(self, rgb: NDArray[np.uint8]) -> Tensor:
        return to_images(rgb, self.device)


def tissue_of(rgb: NDArray[np.uint8]) -> Tensor:
    """Of each cell of a batch."""
    return torch.from_numpy(np.stack([tissue_cells(tile, USUAL_GLASS_RGB) for tile in rgb]))
