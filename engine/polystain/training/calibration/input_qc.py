"""The thresholds of input QC, from clean H&E that its networks have not seen."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from polystain.inference.networks import Networks, to_cell_map
from polystain.tissue import USUAL_GLASS_RGB, tissue_cells
from polystain.training.recipe import Run
from polystain.training.sources import Source, by_case
from polystain.training.tiles import mirrored_cut
from polystain.trust.input_qc import fault_score
from polystain.trust.scale import chances, scale_votes
from polystain.trust.signals import INPUT_REALISM, INPUT_SCALE, CellMap, CellMaps
from polystain_models.calibration import InputCalibration
from polystain_models.networks.base import Discriminator, Network

CLEAN_FLAGGED = 0.02
"""Real slides hold a few real faults, so this share of held-out tissue is let be flagged."""
UNREMARKED = 0.1
"""Most slides have a small fold or a speck of ink somewhere, and a warning that most slides get is ignored."""
USUAL_CASES = 0.95
LEAST_WRONG_SCALE = (0.35, 0.85)
"""Cells that look too large are the harmful error. Cells that look small are common, since fixing shrinks tissue."""
_TILE_PX = 256


@dataclass(frozen=True)
class Look:
    maps: CellMaps
    tissue: np.ndarray


def look_at_cases(networks: Networks, recipe: Run, sources: list[Source]) -> Iterator[list[Look]]:
    """Random tiles of each case."""
    rng, cases = np.random.default_rng(recipe.seed), by_case(sources)
    for case in cases.values():
        looks = []
        for index in rng.permutation(len(case))[: max(16, recipe.trust.head_tiles // 2 // len(cases))]:
            side_px = max(64, min(_TILE_PX, *case[index].read().shape[:2]) // 16 * 16)
            rgb = mirrored_cut(case[index], side_px, 1, rng)
            maps = {signal: to_cell_map(values[0]) for signal, values in networks(rgb[None]).items()}
            looks.append(Look(maps, tissue_cells(rgb, USUAL_GLASS_RGB)))
        if any(look.tissue.any() for look in looks):
            yield looks


def calibrate_input(
    discriminator: Discriminator, gauge: Network | None, recipe: Run, held_out: list[Source]
) -> InputCalibration:
    device = next(discriminator.parameters()).device
    cases = list(look_at_cases(Networks(discriminator, [], device, torch.float32, gauge), recipe, held_out))
    scores: list[CellMap] = [
        np.concatenate([fault_score(look.maps)[look.tissue] for look in each]) for each in cases
    ]
    flag_above = float(np.clip(np.quantile(np.concatenate(scores), 1 - CLEAN_FLAGGED), 0.5, 0.95))
    flagged = np.quantile([(each > flag_above).mean() for each in scores], USUAL_CASES)
    usual_share = float(np.clip(1.5 * flagged, 2 * CLEAN_FLAGGED, 1))
    return InputCalibration(
        deviation_band=deviation_band(cases),
        flag_above=flag_above,
        warn_share=UNREMARKED,
        fail_share=max(0.5, (3 * usual_share + 1) / 4),
        not_he_share=max(0.3, usual_share),
        colour_share=max(0.5, usual_share),
        wrong_scale_above=wrong_scale_limits(cases) if gauge else None,
    )


def deviation_band(cases: list[list[Look]]) -> tuple[float, float]:
    deviations = [look.maps[INPUT_REALISM].std() for looks in cases for look in looks]
    low, high = np.quantile(deviations, (0.025, 0.975)).tolist()
    return low, high


def wrong_scale_limits(cases: list[list[Look]]) -> tuple[float, float]:
    votes = ([scale_votes(look.maps[INPUT_SCALE], look.tissue) for look in looks] for looks in cases)
    half, double = np.maximum(
        LEAST_WRONG_SCALE, np.quantile([chances(each) for each in votes], USUAL_CASES, axis=0)
    )
    return float(half), float(double)
