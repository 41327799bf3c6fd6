"""The page on which a person compares the virtual stain with the real one."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import cv2
import numpy as np

from polystain import maps
from polystain.datasets.layout import Patch, write_rgb
from polystain.datasets.pages import render
from polystain.evaluation.evaluator import Evaluator, Stained, stain_patch
from polystain.evaluation.labelled import LabelEvaluator, Scored
from polystain.evaluation.measuring import Measured, badness
from polystain.evaluation.results import COVERAGES, Evaluation, LabelEvaluation
from polystain.evaluation.samples import Rgb, spread
from polystain.evaluation.tables import tables
from polystain_models.manifest import CELL_PX

PAGE_FILE = "index.html"
_SHOWN = 6
_WORST, _REST = "The worst", "An even spread of the rest"

Shown = tuple[Patch, Stained | None, Rgb | None]
"""With the picture of the truth."""


def write_page(folder: Path, evaluator: Evaluator, evaluation: Evaluation, measured: list[Measured]) -> None:
    def shown(patch: Patch) -> Shown:
        he, real = evaluator.source.loader.read(patch)
        assert he is not None
        return patch, stain_patch(evaluator.stainer, evaluator.source, he), real

    worst = [each.patch for each in sorted(measured, key=badness, reverse=True)[:_SHOWN]]
    rest = [each.patch for each in measured if each.patch not in worst]
    typical = spread([patch for patch in rest if patch.paired] or rest, _SHOWN)
    galleries = {_WORST: map(shown, worst), _REST: map(shown, typical)}
    _write(folder, evaluation, galleries, f"Real {evaluation.stain}", evaluation.scope)


def write_label_page(
    folder: Path, evaluator: LabelEvaluator, evaluation: LabelEvaluation, scored: list[Scored]
) -> None:
    def shown(each: Scored) -> Shown:
        he, labels = evaluator.labels(each.source, each.patch)
        return each.patch, stain_patch(evaluator.stainer, each.source, he), labels.picture()

    galleries = {}
    for found in evaluation.sets:
        own = sorted(
            (each for each in scored if each.source.name == found.name), key=lambda each: -each.wrong_px
        )
        galleries[f"{found.name}: {_WORST.lower()}"] = map(shown, own[:_SHOWN])
        galleries[f"{found.name}: {_REST.lower()}"] = map(shown, spread(own[_SHOWN:], _SHOWN))
    _write(folder, evaluation, galleries, "Labels: red to yellow is positive, and blue negative", "")


def _write(
    folder: Path,
    evaluation: Evaluation | LabelEvaluation,
    galleries: Mapping[str, Iterable[Shown]],
    truth: str,
    scope: str,
) -> None:
    rows = {
        title: [
            _row(folder, f"{'rest' if index % 2 else 'worst'}-{index // 2 * _SHOWN + number}", *each)
            for number, each in enumerate(shown, 1)
        ]
        for index, (title, shown) in enumerate(galleries.items())
    }
    page = render(
        "polystain.evaluation",
        PAGE_FILE,
        evaluation=evaluation,
        scope=scope,
        truth=truth,
        trust=evaluation.overall.trust if isinstance(evaluation, Evaluation) else None,
        tables=tables(evaluation, name_cases=True),
        coverages=COVERAGES,
        galleries=rows,
    )
    (folder / PAGE_FILE).write_text(page, "utf-8")


def _row(
    folder: Path, stem: str, patch: Patch, stained: Stained | None, real: Rgb | None
) -> tuple[Patch, list[str | None]]:
    """Writes the H&E, the virtual stain, the truth and the confidence, and gives their file names."""
    assert stained
    heatmap = None
    if (confidence := stained.maps.get("confidence")) is not None:
        tissue = (confidence > 0) | (stained.maps["realism"] > 0)
        cells = maps.colour(maps.encode(confidence, tissue, np.zeros_like(tissue)))
        enlarged = cv2.resize(cells, None, fx=CELL_PX, fy=CELL_PX, interpolation=cv2.INTER_NEAREST)
        heatmap = np.asarray(enlarged[: stained.he.shape[0], : stained.he.shape[1]], np.uint8)
    names: list[str | None] = []
    for kind, rgb in (
        ("he", stained.he),
        ("VIRTUAL", stained.virtual),
        ("real", real),
        ("confidence", heatmap),
    ):
        names.append(None if rgb is None else f"{stem}-{kind}.jpg")
        if rgb is not None:
            write_rgb(folder / f"{stem}-{kind}.jpg", rgb)
    return patch, names
