"""The thresholds of input QC, from clean H&E that the discriminator has not seen."""

import numpy as np
import torch

from polystain.inference.networks import inspect_input, to_cell_map
from polystain.training.batches import Data
from polystain.training.observer import Observer, tissue_of
from polystain.training.recipe import Recipe
from polystain.training.sources import by_case
from polystain.trust.input_qc import fault_score
from polystain.trust.signals import INPUT_REALISM
from polystain_models.calibration import InputCalibration
from polystain_models.networks.base import Discriminator

CLEAN_FLAGGED = 0.02
"""Real slides hold a few real faults, so this share of held-out tissue is let be flagged."""
MOST_UNREMARKED = 0.1
"""One held-out case with many real faults must not let other slides pass with as many."""


@torch.no_grad()
def calibrate_input(
    network: Discriminator, recipe: Recipe, data: Data, device: torch.device
) -> InputCalibration:
    see = Observer(recipe, device, data.held_out_he)
    cases = by_case(data.held_out_he)
    scores, deviations = [], []
    for sources in cases.values():
        of_case = []
        for rgb in see.tiles(sources, max(8, recipe.trust.head_tiles // 2 // len(cases))):
            with see.autocast:
                outputs = inspect_input(network, see.images(rgb))
            maps = {signal: to_cell_map(values) for signal, values in outputs.items()}
            of_case.append(fault_score(maps)[tissue_of(rgb).numpy()])
            deviations += maps[INPUT_REALISM].std((1, 2)).tolist()
        scores.append(np.concatenate(of_case))
    flag_above = float(np.clip(np.quantile(np.concatenate(scores), 1 - CLEAN_FLAGGED), 0.5, 0.95))
    worst_case = max(float((each > flag_above).mean()) for each in scores if len(each))
    usual_share = min(max(1.5 * worst_case, 2 * CLEAN_FLAGGED), 1.0)
    low, high = np.quantile(deviations, (0.025, 0.975)).tolist()
    return InputCalibration(
        deviation_band=(low, high),
        flag_above=flag_above,
        warn_share=min(usual_share, MOST_UNREMARKED),
        fail_share=max(0.5, (3 * usual_share + 1) / 4),
    )
