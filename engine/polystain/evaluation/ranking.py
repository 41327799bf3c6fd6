"""How well a score puts one kind of item before another."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray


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


def binned_auroc(true: NDArray[np.float64], false: NDArray[np.float64]) -> float:
    """`auroc` from the two kinds' histograms of their scores."""
    pairs = true.sum() * false.sum()
    return float(true @ (false.cumsum() - false / 2) / pairs) if pairs else math.nan


def risk_coverage(doubts: ArrayLike, wrong: ArrayLike, coverages: ArrayLike) -> list[float]:
    """The wrong share among the least doubted items, for each share of them kept. Ties are kept in proportion."""
    _, groups, counts = np.unique(np.ravel(doubts), return_inverse=True, return_counts=True)
    kept, mistakes = (
        np.append(0, np.cumsum(each)) for each in (counts, np.bincount(groups, np.ravel(wrong)))
    )
    wanted = np.asarray(coverages, np.float64) * kept[-1]
    return [float(risk) for risk in np.interp(wanted, kept, mistakes) / wanted]
