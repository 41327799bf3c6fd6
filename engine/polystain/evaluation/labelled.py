"""Scoring one stain against labels of where its marker is, set by set."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polystain.datasets.labels import Labels
from polystain.datasets.layout import Patch
from polystain.evaluation import places
from polystain.evaluation.baselines import fit_colour_rule
from polystain.evaluation.evaluator import stain_patch, stain_rival
from polystain.evaluation.intervals import RESAMPLES, draws, figure, units_of
from polystain.evaluation.results import (
    COLOUR_MAP,
    MODEL,
    NOTHING,
    Figure,
    Figures,
    Gain,
    LabelEvaluation,
    LabelledCase,
    LabelledSet,
)
from polystain.evaluation.samples import Rgb, spread, tissue_of
from polystain.evaluation.sources import Source
from polystain.evaluation.verdict import conclude
from polystain.positive import PLACE_PX, STAINED_SHARE, brown
from polystain.stainer import Stainer
from polystain_models.catalog import label
from polystain_models.errors import PolystainError

_FITTED_PATCHES = 128
_METHOD = (
    f"A place is stained when {STAINED_SHARE:.0%} of the {PLACE_PX} px square around it is brown, and only labelled "
    "tissue is scored. Balanced accuracy is the mean of sensitivity and specificity, so staining nothing gives 0.5. "
    f"`Beside positives` is the specificity within {places.BESIDE_PX} px of a positive place. r is of the brown "
    f"share of {places.FIELD_PX} px fields against the measured marker's. AUROC is how well low confidence finds "
    "the wrong places. The colour map is least squares from a pixel's colour to its label."
)

Row = NDArray[np.float64]
Draws = dict[tuple[str, str], NDArray[np.float64]]
"""By method and metric: the figure itself, and then its resamples."""


@dataclass(frozen=True)
class Scored:
    source: Source
    patch: Patch
    unfamiliar: bool
    rows: dict[str, Row]
    """By method."""
    wrong_px: int


class LabelEvaluator:
    def __init__(self, stainer: Stainer, sources: Sequence[Source], rival: Stainer | None = None) -> None:
        self.stainer, self._sources, self._rival = stainer, sources, rival
        self._mpp = stainer.bundle.manifest.mpp

    def run(self, tick: Callable[[float], None]) -> tuple[LabelEvaluation, list[Scored]]:
        sets, everything, drawn = [], [], []
        for done, source in enumerate(self._sources):
            by_area = places.speak_of_areas(self.labels(source, each)[1] for each in source.held_out)
            scored = []
            for number, each in enumerate(self._score(source, by_area)):
                tick((done + number / len(source.held_out)) / len(self._sources))
                scored.append(each)
            if not scored:
                raise PolystainError("no_tissue", "the held-out H&E is all glass")
            resampled, units = units_of([each.patch.case for each in scored])
            drawn.append(_resampled(scored, units))
            sets.append(
                LabelledSet(
                    name=source.name,
                    scope=" ".join(filter(None, [source.scope, source.remark])),
                    by_area=by_area,
                    resampled=resampled,
                    figures=_figures(drawn[-1]),
                    cases=list(_by_case(scored)),
                )
            )
            everything += scored
        mean = {key: _mean([each[key] for each in drawn]) for key in drawn[0]}
        bundle, figures = self.stainer.bundle, _figures(mean)
        evaluation = LabelEvaluation(
            stain=self._sources[0].stain.name,
            model=label(bundle.manifest),
            model_sha256=bundle.sha256,
            method=_METHOD,
            sets=sets,
            mean=figures,
            verdict=conclude(
                self._sources,
                "balanced accuracy",
                figures[MODEL].get("accuracy"),
                _gains(mean),
                figures[MODEL].get("AUROC"),
            ),
        )
        return evaluation, everything

    def labels(self, source: Source, patch: Patch) -> tuple[Rgb, Labels]:
        """The H&E with its context, and the labels without."""
        path = patch.label_file(source.marker)
        assert patch.he and path
        he = source.loader.with_context(patch.he)
        height, width = source.loader.inner(he).shape[:2]
        return he, Labels.read(path).resized(width, height)

    def _truth(self, source: Source, patch: Patch, by_area: bool) -> tuple[Rgb, places.Truth]:
        he, labels = self.labels(source, patch)
        return he, places.Truth.of(labels, tissue_of(source.loader.inner(he), self._mpp), by_area)

    def _score(self, source: Source, by_area: bool) -> Iterator[Scored]:
        fitted_on = spread(source.training or source.held_out, _FITTED_PATCHES)
        examples = (self._truth(source, each, by_area and not source.training) for each in fitted_on)
        colour_rule = fit_colour_rule((source.loader.inner(he), truth) for he, truth in examples)
        for patch in source.held_out:
            he, truth = self._truth(source, patch, by_area)
            if not (stained := stain_patch(self.stainer, source, he)):
                continue
            is_brown = brown(stained.virtual)
            rows = {
                MODEL: places.count(is_brown, truth, stained.maps.get("confidence")),
                COLOUR_MAP: places.count(colour_rule(stained.he), truth),
            }
            for name, other in stain_rival(self._rival, source, he).items():
                rows[name] = places.count(brown(other.virtual), truth)
            yield Scored(source, patch, stained.unfamiliar, rows, places.wrong_count(rows[MODEL]))


def _resampled(scored: list[Scored], units: NDArray[np.int64]) -> Draws:
    everyone = np.ones(len(scored), np.int64)
    counts = np.array([everyone, *draws(units, everyone > 0)])
    found: Draws = {}
    for method in scored[0].rows:
        each = [places.figures(row) for row in counts @ np.array([one.rows[method] for one in scored])]
        for metric in each[0]:
            values = [figures[metric] for figures in each]
            found[method, metric] = np.array(values + [math.nan] * (1 + RESAMPLES - len(values)))
    return {key: values for key, values in found.items() if key[0] == MODEL or key[1] != "AUROC"}


def _gains(drawn: Draws) -> list[Gain]:
    rivals = {method: values for (method, metric), values in drawn.items() if metric == "accuracy"}
    own = rivals.pop(MODEL)
    return [
        Gain(rival=rival, rivals_score=values[0], gain=figure(own[0] - values[0], (own - values)[1:]))
        for rival, values in ({NOTHING: np.full(len(own), 0.5)} | rivals).items()
        if not math.isnan(own[0])
    ]


def _mean(sets: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Over the sets that give the figure."""
    return np.asarray(np.mean([each for each in sets if not math.isnan(each[0])] or sets, axis=0))


def _figures(drawn: Draws) -> Figures:
    found: Figures = {method: {} for method, _ in drawn}
    for (method, metric), values in drawn.items():
        if not math.isnan(values[0]):
            found[method][metric] = figure(values[0], values[1:])
    return found


def _by_case(scored: list[Scored]) -> Iterator[LabelledCase]:
    for case in dict.fromkeys(each.patch.case for each in scored):
        own = [each for each in scored if each.patch.case == case]
        figures = places.figures(np.sum([each.rows[MODEL] for each in own], axis=0))
        yield LabelledCase(
            case=case,
            patches=len(own),
            unfamiliar=sum(each.unfamiliar for each in own),
            figures={name: Figure(value=value) for name, value in figures.items() if not math.isnan(value)},
        )
