"""How well a score puts one kind of item before another."""

import math

import numpy as np
from numpy.typing import ArrayLike


def auroc(scores: ArrayLike, labels: ArrayLike) -> float:
    """The chance that a true item scores above a false one, a tie counting half. NaN without both kinds."""
    values, true = np.ravel(scores), np.ravel(labels).astype(bool)
    positives, negatives = values[true], np.sort(values[~true])
    if not len(positives) or not len(negatives):
        return math.nan
    below, up_to = (
        np.searchsorted(negatives, positives, "left"),
        np.searchsorted(negatives, positives, "right"),
    )
    return float((below + up_to).mean() / (2 * len(negatives)))
