"""From measured patches to figures with intervals."""

import math
from collections import defaultdict

import numpy as np

from polystain.evaluation.distances import fid, kid
from polystain.evaluation.intervals import Counts, bootstrap, figure, units_of
from polystain.evaluation.measuring import REAL, Floats, Measured
from polystain.evaluation.ranking import auroc, risk_coverage
from polystain.evaluation.results import (
    COVERAGES,
    MODEL,
    Figure,
    Figures,
    Gain,
    Scores,
    Trust,
)
from polystain.evaluation.similarity import correlation, psnr

UNSTAINED_SHARE = 0.05
_FEWEST_CROPS = 8
_COUNTED_BY = {
    "pairs": ("Error", "r", "Dice", "MSE", "PSNR", "SSIM"),
    "patches": ("CSS",),
    "phv_pairs": ("PHV",),
}
"""Each metric is resampled among the patches that have it."""


def score(measured: list[Measured], case: str | None, whole_slides: bool) -> Scores:
    resampled, units = units_of([each.patch.case for each in measured])
    figures = {
        method: _pixel_figures([each.sums.get(method, {}) for each in measured], units, whole_slides)
        for method in dict.fromkeys(method for each in measured for method in each.sums)
    }
    crops = {
        name: np.array([row for each in measured for row in each.crops.get(name, [])])
        for name in (*figures, REAL)
    }
    enough = min(map(len, crops.values())) >= _FEWEST_CROPS
    for method in figures if enough else ():
        subsets = 1000 * kid(crops[method], crops[REAL])
        figures[method] |= {
            "FID": Figure(value=fid(crops[method], crops[REAL])),
            "KID": figure(subsets.mean(), subsets),
        }
    return Scores(
        case=case,
        patches=sum(bool(each.sums) for each in measured),
        pairs=sum(bool(each.cells) for each in measured),
        phv_pairs=sum("phv" in each.sums.get(MODEL, {}) for each in measured),
        resampled=resampled,
        unfamiliar=sum(each.unfamiliar for each in measured),
        figures=figures,
        crops=(len(crops[MODEL]), len(crops[REAL])) if enough else None,
        trust=_trust(measured, units),
    )


def gains(measured: list[Measured]) -> list[Gain]:
    """By how much lower the model's error is than each other method's."""
    scored = [each for each in measured if each.sums.get(MODEL, {}).get("cells")]
    if not scored:
        return []
    errors = {
        method: np.array([each.sums[method]["cell_error"] for each in scored]) for method in scored[0].sums
    }
    cells, own = np.array([each.sums[MODEL]["cells"] for each in scored]), errors.pop(MODEL)

    def statistic(counts: Counts) -> dict[str, float]:
        return {rival: counts @ (error - own) / (counts @ cells) for rival, error in errors.items()}

    found = bootstrap(statistic, units_of([each.patch.case for each in scored])[1], cells > 0)
    return [
        Gain(rival=rival, rivals_score=errors[rival].sum() / cells.sum(), gain=gain)
        for rival, gain in found.items()
    ]


def metrics(total: dict[str, float], whole_slides: bool = False) -> dict[str, float]:
    """From the sum of `measuring.compare` over patches. NaN where the data can't give a figure."""
    sums = defaultdict(float, total)

    def ratio(above: float, below: float) -> float:
        return above / below if below > 1e-9 else math.nan

    pairs = sums["pairs"]
    return {
        "Error": ratio(sums["cell_error"], sums["cells"]),
        "r": correlation(sums),
        "Dice": ratio(2 * sums["both"], sums["positives"]),
        "MSE": ratio(sums["tissue_error"], sums["tissue_px"]),
        "PSNR": psnr(sums["error"] / pairs) if whole_slides and pairs else ratio(sums["psnr"], pairs),
        "SSIM": ratio(sums["ssim"], pairs),
        "CSS": ratio(sums["css"], sums["patches"]),
        "PHV": ratio(sums["phv"], sums["phv_pairs"]),
    }


def _pixel_figures(sums: list[dict[str, float]], units: Counts, whole_slides: bool) -> dict[str, Figure]:
    names = sorted({name for each in sums for name in each})
    table = np.array([[each.get(name, 0) for name in names] for each in sums])

    def statistic(counts: Counts) -> dict[str, float]:
        return metrics(dict(zip(names, counts @ table, strict=True)), whole_slides)

    figures: dict[str, Figure] = {}
    for count, wanted in _COUNTED_BY.items():
        found = bootstrap(statistic, units, np.array([count in each for each in sums]))
        figures |= {name: found[name] for name in wanted if name in found}
    return figures


def _trust(measured: list[Measured], units: Counts) -> Trust | None:
    judged = [each.cells for each in measured if each.cells]
    if not judged:
        return None
    cells = {name: np.concatenate([each[name] for each in judged]) for name in judged[0]}
    sizes = np.array([len(each.cells.get("error", ())) for each in measured])
    if not sizes.any():
        return None
    wrong = cells["error"] > 1
    unstained = cells["stained"] < UNSTAINED_SHARE if "stained" in cells else None
    signals = (
        ("confidence", "confidence", -1),
        ("realism alone", "realism", -1),
        ("wherever it stained", "stained", 1),
    )
    doubts = {label: sign * cells[name] for label, name, sign in signals if name in cells}

    def figures(doubt: Floats) -> dict[str, Figure]:
        def statistic(counts: Counts) -> dict[str, float]:
            drawn = np.repeat(np.arange(len(wrong)), np.repeat(counts, sizes))
            subsets = {"all": drawn} | ({} if unstained is None else {"unstained": drawn[unstained[drawn]]})
            return {name: auroc(doubt[subset], wrong[subset]) for name, subset in subsets.items()}

        return bootstrap(statistic, units, sizes > 0)

    by_signal: Figures = {label: figures(doubt) for label, doubt in doubts.items()}
    return Trust(
        cells=len(wrong),
        wrong=int(wrong.sum()),
        unstained=None if unstained is None else int(unstained.sum()),
        wrong_unstained=None if unstained is None else int((wrong & unstained).sum()),
        auroc=by_signal,
        risk={label: risk_coverage(doubt, wrong, COVERAGES) for label, doubt in doubts.items()},
    )
