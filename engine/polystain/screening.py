"""A sample of tiles is checked first, so that a plainly bad slide is refused in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polystain.canvas import classify_cells
from polystain.geometry import Region
from polystain.inference.lanes import lanes_for
from polystain.inference.networks import Networks
from polystain.inference.route import CONTEXT_PX, Piece
from polystain.slides.view import View
from polystain.tissue import SQUARE_PX, Survey
from polystain.trust.scale import scale_votes, true_scale
from polystain.trust.signals import INPUT_REALISM, INPUT_SCALE
from polystain.trust.tally import Tally
from polystain.trust.verdicts import Limits
from polystain_models.manifest import CELL_PX, Manifest, Stain

TILE_PX = 2 * SQUARE_PX
SAMPLE_TILES = 32
ENOUGH_CELLS = 4 * (TILE_PX // CELL_PX) ** 2
SAMPLING_ERROR = 0.2
"""More than twice the standard error of a share among SAMPLE_TILES."""


@dataclass(frozen=True)
class Sample:
    tally: Tally
    margin: float
    """How far its shares may be from the whole tissue's."""
    deviations: tuple[float, ...]
    """Of each tile's realism map: the multi-staining paper's statistic."""
    scale: float
    """The true µm/px over the stated one, if that is plainly not 1."""


@dataclass(frozen=True)
class _Look:
    tally: Tally
    deviation: float | None
    votes: NDArray[np.float64]


def screen(
    networks: Networks,
    manifest: Manifest,
    stains: Sequence[Stain],
    limits: Limits,
    view: View,
    survey: Survey,
) -> Sample:
    def look(tile: Region) -> _Look:
        pixels = view.read(tile.grown(CONTEXT_PX))
        outputs = {signal: values[0] for signal, values in networks(pixels.rgb[None], CONTEXT_PX).items()}
        piece = Piece.of(tile, outputs)
        cells = classify_cells(pixels, CONTEXT_PX, survey.glass_rgb)
        tally = Tally.of(manifest, stains, piece.maps, cells.tissue, cells.unreadable)
        judged = tally.tissue and INPUT_REALISM in piece.maps
        return _Look(
            tally,
            round(float(piece.maps[INPUT_REALISM].std()), 4) if judged else None,
            scale_votes(piece.maps[INPUT_SCALE], cells.tissue) if INPUT_SCALE in piece.maps else np.zeros(1),
        )

    def summed(looks: list[_Look]) -> Sample:
        scale_limits = manifest.calibration.wrong_scale_above if manifest.calibration else None
        return Sample(
            Tally.total([each.tally for each in looks]),
            0 if len(looks) == len(everywhere) else SAMPLING_ERROR,
            tuple(each.deviation for each in looks if each.deviation is not None),
            true_scale([each.votes for each in looks], scale_limits),
        )

    everywhere = tissue_tiles(view, survey)
    lanes, tiles = lanes_for(networks.device), stratified(everywhere, SAMPLE_TILES)
    looks = list(lanes.map(look, tiles[::2]))
    half = summed(looks)
    # The whole tissue is judged later anyway, so the other half is needed only to confirm a refusal.
    if (
        half.tally.tissue < ENOUGH_CELLS
        or half.tally.unreadable
        or summed(2 * looks).scale != 1
        or limits.passed_by(half.tally)
    ):
        looks += lanes.map(look, tiles[1::2])
    return summed(looks)


def tissue_tiles(view: View, survey: Survey) -> NDArray[np.int64]:
    """Each as x, y, width and height, along a Z curve: any run of them is a compact area."""
    rows, columns = np.nonzero(survey.squares(view.size.region))
    places = np.unique(np.stack([columns // 2, rows // 2], axis=1), axis=0)
    bits = np.arange(16)
    order = ((places[..., None] >> bits & 1) << (2 * bits + np.arange(2)[:, None])).sum((1, 2)).argsort()
    corners, cells = places[order] * TILE_PX, view.size.reduced(CELL_PX)
    sides = np.minimum(TILE_PX, np.array([cells.width, cells.height]) * CELL_PX - corners)
    return np.hstack([corners, sides])


def stratified(tiles: NDArray[np.int64], count: int) -> list[Region]:
    """One by lot from each of `count` equal runs, since even steps can all fall in one column. A rerun agrees."""
    rng = np.random.default_rng(0)
    return [Region(*rng.choice(run).tolist()) for run in np.array_split(tiles, min(count, len(tiles)))]
