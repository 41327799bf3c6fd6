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


def chances(votes: Sequence[NDArray[np.float64]]) -> tuple[float, float]:
    """That the true µm/px is half the stated one, and that it is double."""
    total = np.sum(votes, axis=0)
    return (total[0] / total.sum(), total[-1] / total.sum()) if total.sum() >= LEAST_CELLS else (0, 0)


def true_scale(votes: Sequence[NDArray[np.float64]], limits: tuple[float, float] | None) -> float:
    """One of SCALES. The less tissue there is, the surer the gauge must be."""
    sure = min(0.95, 0.3 + 1.4 * LEAST_CELLS / max(1, np.sum(votes)))
    beyond = np.greater(chances(votes), np.maximum(limits or (1, 1), sure))
    return SCALES[0] if beyond[0] else SCALES[-1] if beyond[1] else 1
