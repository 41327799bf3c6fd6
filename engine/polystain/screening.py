"""QC comes first, on a sample of tiles, so that a bad slide is refused in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polystain.canvas import classify_cells
from polystain.geometry import Region
from polystain.inference.lanes import lanes_for
from polystain.inference.networks import Networks
from polystain.inference.route import CONTEXT_PX, Piece
from polystain.slides.view import View
from polystain.tissue import SQUARE_PX, Survey
from polystain.trust.signals import INPUT_REALISM
from polystain.trust.tally import Tally
from polystain_models.manifest import CELL_PX, Manifest, Stain

TILE_PX = 2 * SQUARE_PX
SAMPLE_TILES = 32


@dataclass(frozen=True)
class Sample:
    tally: Tally
    deviations: tuple[float, ...]
    """Of each tile's realism map: the multi-staining paper's statistic."""


def screen(
    networks: Networks, manifest: Manifest, stains: Sequence[Stain], view: View, survey: Survey
) -> Sample:
    def look(tile: Region) -> tuple[Tally, list[float]]:
        extent = tile.grown(CONTEXT_PX)
        pixels = view.read(extent)
        outputs = {signal: values[0] for signal, values in networks(pixels.rgb[None], CONTEXT_PX).items()}
        piece = Piece.of(tile, pixels, extent, outputs)
        cells = classify_cells(piece, survey.glass_rgb)
        counted = np.zeros_like(cells.tissue)
        counted[tile.clipped(view.size.region).within(tile).reduced(CELL_PX).slices] = True
        tally = Tally.of(manifest, stains, piece.maps, cells.tissue & counted, cells.unreadable & counted)
        judged = tally.tissue and INPUT_REALISM in piece.maps
        return tally, [round(float(piece.maps[INPUT_REALISM].std()), 4)] if judged else []

    results = list(lanes_for(networks.device).map(look, sample_tiles(view, survey)))
    return Sample(Tally.total([tally for tally, _ in results]), tuple(d for _, each in results for d in each))


def sample_tiles(view: View, survey: Survey) -> list[Region]:
    """Evenly spaced in reading order over the tissue, so every fragment has its share and a rerun agrees."""
    rows, columns = np.nonzero(survey.squares(view.size.region))
    tiles = np.unique(np.stack([rows // 2, columns // 2], axis=1), axis=0)
    count = min(SAMPLE_TILES, len(tiles))
    chosen = tiles[((np.arange(count) + 0.5) * len(tiles) / count).astype(int)].tolist()
    return [Region(column, row, 1, 1).scaled(TILE_PX) for row, column in chosen]
