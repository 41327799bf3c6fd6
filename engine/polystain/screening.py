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
from polystain.trust.input_qc import harmed_share
from polystain.trust.signals import INPUT_REALISM
from polystain.trust.tally import Tally
from polystain.trust.verdicts import unfamiliarity
from polystain_models.manifest import CELL_PX, Manifest, Stain

TILE_PX = 2 * SQUARE_PX
SAMPLE_TILES = 32
ENOUGH_CELLS = 6 * (TILE_PX // CELL_PX) ** 2
PLAIN_GAP = 0.2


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

    lanes, tiles = lanes_for(networks.device), sample_tiles(view, survey)
    results = list(lanes.map(look, tiles[::2]))
    if not _is_plain(Tally.total([tally for tally, _ in results]), manifest, stains):
        results += lanes.map(look, tiles[1::2])
    return Sample(Tally.total([tally for tally, _ in results]), tuple(d for _, each in results for d in each))


def _is_plain(half: Tally, manifest: Manifest, stains: Sequence[Stain]) -> bool:
    """Whether half of the sample holds enough tissue, and lies far from every limit that withholds a stain."""
    judged = [unfamiliarity(stain, half) for stain in stains]
    gaps = [share - limit for share, limit in judged if share is not None and limit is not None]
    if manifest.calibration:
        gaps.append(harmed_share(half.shares(half.faults)) - manifest.calibration.fail_share)
    return half.tissue >= ENOUGH_CELLS and not half.unreadable and all(abs(gap) > PLAIN_GAP for gap in gaps)


def sample_tiles(view: View, survey: Survey) -> list[Region]:
    """Evenly spaced in reading order over the tissue, so every fragment has its share and a rerun agrees."""
    rows, columns = np.nonzero(survey.squares(view.size.region))
    tiles = np.unique(np.stack([rows // 2, columns // 2], axis=1), axis=0)
    count = min(SAMPLE_TILES, len(tiles))
    chosen = tiles[((np.arange(count) + 0.5) * len(tiles) / count).astype(int)].tolist()
    return [Region(column, row, 1, 1).scaled(TILE_PX) for row, column in chosen]
