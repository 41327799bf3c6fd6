"""The page on which a person compares the virtual stain with the real one."""

from pathlib import Path

import cv2
import numpy as np

from polystain import maps
from polystain.datasets.layout import Patch, write_rgb
from polystain.datasets.pages import render
from polystain.evaluation.evaluator import Evaluator
from polystain.evaluation.measuring import Measured, badness
from polystain.evaluation.results import COVERAGES, Evaluation
from polystain.evaluation.samples import spread
from polystain.evaluation.tables import tables
from polystain_models.manifest import CELL_PX

PAGE_FILE = "index.html"
_SHOWN = 6


def write_page(folder: Path, evaluator: Evaluator, evaluation: Evaluation, measured: list[Measured]) -> None:
    worst = [each.patch for each in sorted(measured, key=badness, reverse=True)[:_SHOWN]]
    rest = [each.patch for each in measured if each.patch not in worst]
    typical = spread([patch for patch in rest if patch.paired] or rest, _SHOWN)
    galleries = {
        title: [
            _row(folder, f"{prefix}-{number}", evaluator, patch) for number, patch in enumerate(patches, 1)
        ]
        for title, prefix, patches in (
            ("The worst", "worst", worst),
            ("An even spread of the rest", "rest", typical),
        )
    }
    page = render(
        "polystain.evaluation",
        PAGE_FILE,
        evaluation=evaluation,
        tables=tables(evaluation, name_cases=True),
        coverages=COVERAGES,
        galleries=galleries,
    )
    (folder / PAGE_FILE).write_text(page, "utf-8")


def _row(folder: Path, stem: str, evaluator: Evaluator, patch: Patch) -> tuple[Patch, list[str | None]]:
    """Writes the H&E, the virtual stain, the real one and the confidence, and gives their file names."""
    he, real = evaluator.source.loader.read(patch)
    assert he is not None
    stained = evaluator.stain(he)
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
