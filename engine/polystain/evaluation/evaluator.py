"""Scoring one stain, and the baselines beside it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polystain.datasets.layout import Patch
from polystain.evaluation.baselines import fit_colour_map
from polystain.evaluation.features import FeatureNetworks
from polystain.evaluation.measuring import (
    CROP_PX,
    REAL,
    Floats,
    Measured,
    add_phv,
    compare,
    crop_features,
    judged_cells,
)
from polystain.evaluation.options import EvaluateOptions
from polystain.evaluation.positivity import counterstain
from polystain.evaluation.results import COLOUR_MAP, MODEL, NOTHING, Evaluation
from polystain.evaluation.samples import Rgb, spread, tissue_of
from polystain.evaluation.sources import Source
from polystain.evaluation.statistics import gains, score
from polystain.evaluation.verdict import conclude
from polystain.stainer import Stainer
from polystain_models.catalog import label
from polystain_models.errors import PolystainError
from polystain_models.manifest import CELL_PX

_WHOLE_IMAGES_FROM = 100
_READING = (
    "`Error` is how far a 64 px cell of tissue is off, on average, where 1 counts as wrong. "
    "`r` and `Dice` say whether DAB is in the right places, and `CSS` how much of the H&E's structure is kept. "
    "Pixel scores hardly notice a missed positive, so read each beside the two baselines. "
    "Lower is better for Error, MSE, FID, KID and PHV."
)


@dataclass(frozen=True)
class Stained:
    he: Rgb
    virtual: Rgb
    maps: dict[str, Floats]
    unfamiliar: bool


def stain_patch(stainer: Stainer, source: Source, he: Rgb) -> Stained | None:
    """From the H&E with its context; the result is without. None if it is all glass."""
    name, loader = source.stain.name, source.loader
    try:
        found = stainer.examine_array(he, [name], mpp=source.mpp)[name]
    except PolystainError as error:
        if error.code != "no_tissue":
            raise
        return None
    edge = loader.context_px // CELL_PX
    maps = {
        signal: values[edge : len(values) - edge, edge : values.shape[1] - edge]
        for signal, values in (("confidence", found.confidence), ("realism", found.realism))
        if values is not None
    }
    return Stained(loader.inner(he), loader.inner(found.image), maps, found.report.verdict == "unfamiliar")


def stain_rival(rival: Stainer | None, source: Source, he: Rgb) -> dict[str, Stained]:
    """By the rival's name, if it has this stain."""
    if (
        rival
        and rival.bundle.manifest.stain_called(source.stain.name)
        and (stained := stain_patch(rival, source, he))
    ):
        return {label(rival.bundle.manifest): stained}
    return {}


class Evaluator:
    def __init__(
        self,
        stainer: Stainer,
        source: Source,
        options: EvaluateOptions,
        networks: FeatureNetworks | None,
        rival: Stainer | None = None,
    ) -> None:
        self._rival = rival
        self.source = source
        self.stainer, self._networks = stainer, networks
        self._mpp = stainer.bundle.manifest.mpp
        self._judge = options.judge or source.stain.judged_by
        self._he, real = [p for p in source.held_out if p.he], [p for p in source.held_out if p.stained]

        trainable = any(p.he for p in source.training) and any(p.stained for p in source.training)
        if not real:
            raise PolystainError(
                "invalid_dataset", f"there is no real {source.stain.name} in valB to compare with"
            )
        self._colour_map, how = fit_colour_map(
            source.training if trainable else source.held_out, source.loader, self._mpp
        )
        where = "the training patches" if trainable else "the scored tissue itself, which favours it"
        self._remarks = [_READING, source.remark, f"The colour map is fitted {how} on {where}."]

        self._whole = (
            min(len(self._he), len(real), options.max_crops) >= _WHOLE_IMAGES_FROM and not source.whole_slides
        )
        self._featured: set[tuple[Patch, str]] = set()
        if networks:
            height, width = source.loader.with_context(next(p.stained for p in real if p.stained)).shape[:2]
            each = 1 if self._whole else max(1, (height // CROP_PX) * (width // CROP_PX))
            for patches, side in ((self._he, MODEL), (real, REAL)):
                self._featured |= {
                    (patch, side) for patch in spread(patches, max(1, options.max_crops // each))
                }
            images = "whole patches" if self._whole else f"{CROP_PX} px crops with tissue"
            self._remarks.append(f"{networks.description}; FID and KID score {images}, and KID is × 1000.")
        elif options.max_crops:
            self._remarks.append("FID, KID and PHV need the `metrics` extra, which is not installed.")

    def run(self, tick: Callable[[float], None]) -> tuple[Evaluation, list[Measured]]:
        measured = []
        for done, patch in enumerate(self.source.held_out):
            tick(done / len(self.source.held_out))
            if patch.he or (patch, REAL) in self._featured:
                measured.append(self._measure(patch))
        scored = [each for each in measured if each.sums]
        if not scored:
            raise PolystainError("no_tissue", "the held-out H&E is all glass")
        blank = len(self._he) - len(scored)
        remarks = [*self._remarks, f"{blank} patches without tissue are left out." if blank else ""]
        whole_slides, bundle = self.source.whole_slides, self.stainer.bundle
        overall = score(measured, None, whole_slides)
        confidence = overall.trust.auroc.get("confidence", {}).get("all") if overall.trust else None
        error = overall.figures[MODEL].get("Error")
        evaluation = Evaluation(
            stain=self.source.stain.name,
            model=label(bundle.manifest),
            model_sha256=bundle.sha256,
            scope=self.source.scope,
            method=" ".join(filter(None, remarks)),
            judged_by=self._judge,
            overall=overall,
            verdict=conclude(
                [self.source], "mean error, where lower is better,", error, gains(measured), confidence
            ),
            cases=[
                score([each for each in measured if each.patch.case == case], case, whole_slides)
                for case in dict.fromkeys(each.patch.case for each in scored)
            ],
        )
        return evaluation, scored

    def _measure(self, patch: Patch) -> Measured:
        he, real = self.source.loader.read(patch)
        measured = Measured(patch)
        if self._networks and real is not None and (patch, REAL) in self._featured:
            measured.crops[REAL] = crop_features(
                self._networks, real, tissue_of(real, self._mpp), self._whole
            )
        if he is not None and (stained := stain_patch(self.stainer, self.source, he)):
            rivals = {name: each.virtual for name, each in stain_rival(self._rival, self.source, he).items()}
            self._compare(measured, stained, rivals, real, tissue_of(stained.he, self._mpp))
        return measured

    def _compare(
        self,
        measured: Measured,
        stained: Stained,
        rivals: dict[str, Rgb],
        real: Rgb | None,
        tissue: NDArray[np.bool_],
    ) -> None:
        he = stained.he
        nothing = counterstain(he) if self.source.stain.kind == "antibody" else he
        virtuals = {MODEL: stained.virtual, COLOUR_MAP: self._colour_map(he), NOTHING: nothing} | rivals
        measured.unfamiliar = stained.unfamiliar
        measured.sums = {
            method: compare(he, rgb, real, tissue, self._judge) for method, rgb in virtuals.items()
        }
        if real is not None:
            measured.cells = judged_cells(stained.virtual, real, tissue, stained.maps, self._judge)
        if self._networks and (measured.patch, MODEL) in self._featured:
            for method, rgb in virtuals.items():
                measured.crops[method] = crop_features(self._networks, rgb, tissue, self._whole)
            if real is not None:
                add_phv(measured, self._networks, virtuals, real)
