"""One patch's share of every figure. Only these numbers are kept, never its pictures."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from polystain.datasets.layout import Patch
from polystain.evaluation import similarity
from polystain.evaluation.distances import Features, phv
from polystain.evaluation.errors import JUDGED_PX, colour_error, dab_error
from polystain.evaluation.features import FeatureNetworks
from polystain.evaluation.positivity import cell_means
from polystain.evaluation.results import MODEL
from polystain.evaluation.samples import Rgb
from polystain.geometry import Region
from polystain.positive import brown
from polystain_models.manifest import CELL_PX, Judge

REAL = "real"
CROP_PX = 256
_CORRELATION_PX, _DICE_PX = 128, 32
_POSITIVE_CELL = 0.25
_LEAST_TISSUE, _LEAST_TISSUE_IN_CROP = 0.5, 0.25

Floats = NDArray[np.float32]


@dataclass
class Measured:
    patch: Patch
    unfamiliar: bool = False
    sums: dict[str, dict[str, float]] = field(default_factory=dict)
    """By method: numbers that add up over patches."""
    cells: dict[str, Floats] = field(default_factory=dict)
    """For each judged square of tissue: `error`, and where known `confidence`, `realism` and `stained`."""
    crops: dict[str, list[Features]] = field(default_factory=dict)


def compare(
    he: Rgb, virtual: Rgb, real: Rgb | None, tissue: NDArray[np.bool_], judge: Judge
) -> dict[str, float]:
    sums = {"patches": 1.0, "css": similarity.css(he, virtual)}
    if real is None:
        return sums
    squared = similarity.squared_error(virtual, real)
    sums |= {
        "pairs": 1,
        "tissue_error": float(squared[tissue].sum()),
        "tissue_px": float(tissue.sum()),
        "error": float(squared.mean()),
        "psnr": similarity.psnr(float(squared.mean())),
        "ssim": similarity.ssim(virtual, real),
    }
    errors = _errors(virtual, real, judge)[cell_means(tissue, JUDGED_PX) >= _LEAST_TISSUE]
    sums |= {"cell_error": float(errors.sum()), "cells": len(errors)}
    if judge == "dab":
        positives = brown(virtual), brown(real)
        sums |= similarity.moments(*(cell_means(each, _CORRELATION_PX) for each in positives))
        first, second = (cell_means(each, _DICE_PX) > _POSITIVE_CELL for each in positives)
        sums |= {"both": float((first & second).sum()), "positives": float(first.sum() + second.sum())}
    return sums


def judged_cells(
    virtual: Rgb, real: Rgb, tissue: NDArray[np.bool_], maps: dict[str, Floats], judge: Judge
) -> dict[str, Floats]:
    """Squares that are mostly glass are left out: they are right for free, and would flatter every signal."""
    cells = {"error": _errors(virtual, real, judge)}
    if judge == "dab":
        cells["stained"] = cell_means(brown(virtual), JUDGED_PX)
    rows, columns = cells["error"].shape
    if maps:
        # The maps are 0 on glass, which says nothing about the tissue beside it.
        mapped = cell_means(np.maximum.reduce(list(maps.values())) > 0, JUDGED_PX // CELL_PX)
        for name, values in maps.items():
            cells[name] = np.divide(cell_means(values, JUDGED_PX // CELL_PX), mapped + 1e-9)[:rows, :columns]
    kept = cell_means(tissue, JUDGED_PX) >= _LEAST_TISSUE
    return {name: values[kept] for name, values in cells.items()}


def _errors(virtual: Rgb, real: Rgb, judge: Judge) -> Floats:
    return (dab_error if judge == "dab" else colour_error)(virtual, real)


def crop_features(
    networks: FeatureNetworks, rgb: Rgb, tissue: NDArray[np.bool_], whole: bool
) -> list[Features]:
    if whole or min(tissue.shape) < CROP_PX:
        return [networks.pooled(rgb)]
    crops = [
        crop
        for crop in Region(0, 0, *tissue.shape[::-1]).split(CROP_PX)
        if crop.width == crop.height == CROP_PX
    ]
    return [
        networks.pooled(rgb[crop.slices])
        for crop in crops
        if tissue[crop.slices].mean() >= _LEAST_TISSUE_IN_CROP
    ]


def add_phv(measured: Measured, networks: FeatureNetworks, virtuals: dict[str, Rgb], real: Rgb) -> None:
    wanted = networks.layer_means(real)
    for method, virtual in virtuals.items():
        measured.sums[method] |= {"phv": phv(networks.layer_means(virtual), wanted), "phv_pairs": 1}


def badness(measured: Measured) -> float:
    """Orders pairs by the area that is wrong, and the rest by the structure that is lost."""
    if "error" in measured.cells:
        return float((measured.cells["error"] > 1).sum() + measured.sums[MODEL]["error"])
    return -1 - measured.sums[MODEL]["css"]
