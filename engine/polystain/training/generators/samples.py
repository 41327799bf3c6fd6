"""The pictures that a run of painted stains shows while it trains."""

import numpy as np
import torch
from numpy.typing import NDArray

from polystain.device import as_rgb, to_images
from polystain.training.generators.trainer import Trainer
from polystain.training.tiles import cut


@torch.no_grad()
def samples(trainer: Trainer) -> NDArray[np.uint8]:
    """Held-out tiles, the same each time. Each stain has a row of H&E, virtual stain and real stain, twice."""
    rng, side = np.random.default_rng(0), trainer.recipe.tile_px
    encoder = trainer.he.finished(trainer.encoder)
    rows = []
    for data in trainer.data.stains:
        domain, held_out = trainer.stains[data.stain.name], data.val
        decoder = domain.finished(domain.decoder)
        row = []
        for _ in range(2):
            if held_out.pairs:
                he, real = cut(held_out.pairs[rng.integers(len(held_out.pairs))], side, rng)
            else:
                he, real = (
                    cut([each[rng.integers(len(each))]], side, rng)[0]
                    for each in (held_out.he, held_out.stained)
                )
            row += [he, as_rgb(decoder(encoder(to_images(he[None], trainer.device))))[0], real]
        rows.append(np.hstack(row))
    return np.vstack(rows)
