"""A virtual stain against labels, place by place. Only counts are kept, and they add up over patches."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.labels import POSITIVE_SIGNAL, Known, Labels
from polystain.evaluation.positivity import cell_means
from polystain.evaluation.ranking import binned_auroc
from polystain.evaluation.similarity import correlation, moments
from polystain.positive import stained_places
from polystain_models.manifest import CELL_PX

FIELD_PX = 128
BESIDE_PX = 12
STAINED_AREA = 0.1
"""A labelled area counts as stained from this share of its places on."""
BINS = 200

Mask = NDArray[np.bool_]
_COUNTS = (
    "hits",
    "misses",
    "false",
    "clear",
    "false_beside",
    "clear_beside",
    "n",
    "x",
    "y",
    "xx",
    "yy",
    "xy",
)
WIDTH = len(_COUNTS) + 2 * BINS


@dataclass(frozen=True)
class Truth:
    positive: Mask
    negative: Mask
    measured: Mask | None
    """The real stain's positive pixels."""
    areas: NDArray[np.int32] | None
    """Numbered from 1, where the labels speak of whole areas and not of places."""

    @classmethod
    def of(cls, labels: Labels, tissue: Mask, by_area: bool) -> Truth:
        known = labels.known
        negative = known == Known.NEGATIVE
        if by_area:
            positive = known == Known.SOME
            found = [cv2.connectedComponents(each.view(np.uint8)) for each in (positive, negative)]
            areas = found[0][1] + np.where(negative, found[1][1] + found[0][0], 0)
            return cls(positive, negative, None, np.asarray(areas, np.int32))
        if labels.signal.all():
            measured = labels.signal > POSITIVE_SIGNAL
            positive = stained_places(measured)
            return cls(positive & tissue, ~positive & tissue, measured, None)
        return cls(np.isin(known, (Known.POSITIVE, Known.MOSTLY)) & tissue, negative & tissue, None, None)

    def wrong(self, stained: Mask) -> Mask:
        return (self.positive & ~stained) | (self.negative & stained)


def speak_of_areas(labels: Iterable[Labels]) -> bool:
    """Whether a set's only positives are areas with "some". Its negative areas are then scored whole as well."""
    some = False
    for each in labels:
        if np.isin(each.known, (Known.POSITIVE, Known.MOSTLY)).any():
            return False
        some = some or bool((each.known == Known.SOME).any())
    return some


def count(brown: Mask, truth: Truth, confidence: NDArray[np.float32] | None = None) -> NDArray[np.float64]:
    """A row of WIDTH: _COUNTS, then the confidence of the right places and of the wrong ones, in BINS."""
    stained, positive, negative = stained_places(brown), truth.positive, truth.negative
    sure = np.zeros(brown.shape, np.float32) if confidence is None else per_pixel(confidence, brown.shape)
    beside = negative & (cv2.dilate(positive.view(np.uint8), np.ones((2 * BESIDE_PX + 1,) * 2)) > 0)
    if truth.areas is not None:
        sizes = np.bincount(truth.areas.ravel())
        there = np.flatnonzero(sizes[1:]) + 1
        shares, positives, means = (
            np.bincount(truth.areas.ravel(), each.ravel())[there] / sizes[there]
            for each in (stained, positive, sure)
        )
        sure = means.astype(np.float32)
        stained, positive, negative, beside = (
            shares >= STAINED_AREA,
            positives > 0,
            positives == 0,
            shares < 0,
        )
    kinds = [kind & outcome for kind in (positive, negative, beside) for outcome in (stained, ~stained)]
    fields = dict.fromkeys(_COUNTS[6:], 0.0)
    if truth.measured is not None:
        fields = moments(cell_means(brown, FIELD_PX), cell_means(truth.measured, FIELD_PX))
    bins = np.minimum(sure * BINS, BINS - 1).astype(np.intp)
    histograms = [np.bincount(bins[kinds[a] | kinds[b]], minlength=BINS) for a, b in ((0, 3), (1, 2))]
    sums = np.array([*map(np.count_nonzero, kinds), *fields.values()], np.float64)
    return np.concatenate([sums, *histograms])


def per_pixel(cells: NDArray[np.float32], shape: tuple[int, ...]) -> NDArray[np.float32]:
    return cells.repeat(CELL_PX, 0).repeat(CELL_PX, 1)[: shape[0], : shape[1]]


def figures(row: NDArray[np.float64]) -> dict[str, float]:
    """From the sum of `count` over patches. NaN where the labels can't give a figure."""
    sums = dict(zip(_COUNTS, row.tolist(), strict=False))

    def share(part: str, rest: str) -> float:
        return sums[part] / (sums[part] + sums[rest]) if sums[part] + sums[rest] else math.nan

    sensitivity, specificity = share("hits", "misses"), share("clear", "false")
    overlap = 2 * sums["hits"] + sums["misses"] + sums["false"]
    return {
        "accuracy": (sensitivity + specificity) / 2,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "beside": share("clear_beside", "false_beside"),
        "Dice": 2 * sums["hits"] / overlap if sums["hits"] + sums["misses"] else math.nan,
        "r": correlation(sums),
        "AUROC": binned_auroc(*row[len(_COUNTS) :].reshape(2, BINS)),
    }


def wrong_count(row: NDArray[np.float64]) -> int:
    return int(row[_COUNTS.index("misses")] + row[_COUNTS.index("false")])
