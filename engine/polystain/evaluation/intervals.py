"""95% intervals, by resampling."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from polystain.evaluation.results import Figure

ENOUGH_CASES = 5
RESAMPLES = 300
_FEWEST_UNITS = 3

Counts = NDArray[np.int64]
"""How often each patch is drawn."""


def units_of(cases: Sequence[str]) -> tuple[Literal["cases", "patches"], Counts]:
    """From each patch's case. Patches of a case are alike, so where there are enough cases it is those that are
    resampled."""
    if len(set(cases)) >= ENOUGH_CASES:
        return "cases", np.unique(cases, return_inverse=True)[1]
    return "patches", np.arange(len(cases))


def bootstrap(
    statistic: Callable[[Counts], dict[str, float]], units: Counts, used: NDArray[np.bool_]
) -> dict[str, Figure]:
    drawn = [statistic(counts) for counts in draws(units, used)]
    return {
        name: figure(value, np.array([draw[name] for draw in drawn]))
        for name, value in statistic(used.astype(np.int64)).items()
        if not math.isnan(value)
    }


def draws(units: Counts, used: NDArray[np.bool_]) -> Iterator[Counts]:
    """The same for every method and on every run."""
    present = np.unique(units[used])
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES if len(present) >= _FEWEST_UNITS else 0):
        yield np.bincount(rng.choice(present, len(present)), minlength=units.max() + 1)[units] * used


def figure(value: float, drawn: NDArray[np.float64]) -> Figure:
    known = drawn[~np.isnan(drawn)]
    if len(known) <= len(drawn) / 2:
        return Figure(value=value)
    low, high = np.percentile(known, [2.5, 97.5])
    return Figure(value=value, low=low, high=high)
