"""Is the stated µm/px right? At twice their size, lymphocytes look like carcinoma."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from polystain.trust.signals import CellMap
from polystain_models.calibration import SCALES

LEAST_CELLS = 400
"""A tenth of a square millimetre at 1 µm/px. Less tissue may hold a single kind of cell, large or small."""


def scale_votes(logits: CellMap, tissue: NDArray[np.bool_]) -> NDArray[np.float64]:
    """One tile's cells of tissue, shared out among SCALES by the chance of each."""
    if not tissue.any():
        return np.zeros(len(SCALES))
    odds = np.exp(logits[tissue].mean(0, dtype=np.float64).clip(-30, 30))
    return np.asarray(tissue.sum() * odds / odds.sum())


def likeliest_other(votes: Sequence[NDArray[np.float64]]) -> tuple[float, float]:
    """Of the scales other than the stated one: the likeliest, and its chance."""
    total = np.sum(votes, axis=0)
    if total.sum() < LEAST_CELLS:
        return 1, 0
    chance, scale = max((each, scale) for each, scale in zip(total, SCALES, strict=True) if scale != 1)
    return scale, float(chance / total.sum())
