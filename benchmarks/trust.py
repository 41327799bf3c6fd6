"""The shipped model's verdicts, on the test cases that models/recipes/atlas_data.py laid out.

python -m benchmarks.trust data/atlas [--model BUNDLE]
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.__main__ import show
from polystain import PolystainError, Stainer
from polystain.datasets.labels import Known, Labels
from polystain.datasets.layout import read_patch_set, read_rgb
from polystain.device import as_rgb, to_images
from polystain.evaluation.positivity import cell_means
from polystain.evaluation.ranking import auroc
from polystain.evaluation.samples import tissue_of
from polystain.inference.networks import Networks, to_cell_map
from polystain.positive import brown, stained_places
from polystain.tissue import USUAL_GLASS_RGB, tissue_cells
from polystain.training.optimising import seeded
from polystain.training.qc.faults import DRAWN
from polystain.trust.input_qc import fault_score

CPU = torch.device("cpu")
SOURCES = ("Atlas", "EBHI", "BRCA-M2C", "HEMIT", "PatchCamelyon")


def joined(pictures: list) -> np.ndarray:
    """A case's pictures side by side, as one slide."""
    height = min(len(each) for each in pictures)
    return np.hstack([each[:height] for each in pictures])


def outcome(stainer: Stainer, rgb: np.ndarray, mpp: float) -> str:
    found = stainer.examine_array(rgb, ["panCK"], mpp=mpp)["panCK"]
    return found.report.cause or ("ok" if found.qc.verdict == "pass" else "warned")


def verdicts(stainer: Stainer, patches: tuple) -> dict:
    """Each case as it is; and with its µm/px stated twice too large, and at half."""
    cases = defaultdict(list)
    for patch in patches:
        cases[patch.case].append(read_rgb(patch.he))
    slides = [joined(each[:60]) for each in cases.values()]
    figures = {"cases": len(slides), **Counter(outcome(stainer, rgb, 1.0) for rgb in slides)}
    for name, mpp in (("twice", 2.0), ("half", 0.5)):
        figures[f"{name}_withheld"] = sum(
            outcome(stainer, rgb, mpp) not in ("ok", "warned") for rgb in slides
        )
    return figures


def false_brown(stainer: Stainer, patches: tuple) -> dict:
    """The stained share of the quadrants without epithelium, by the tile's kind of tissue, which ends its name."""
    found = defaultdict(list)
    for patch in patches:
        rgb, negative = read_rgb(patch.he), Labels.read(patch.labels["panCK"]).known == Known.NEGATIVE
        try:
            virtual = stainer.examine_array(rgb, ["panCK"], mpp=1.0)["panCK"].image
        except PolystainError:  # glass
            continue
        found[patch.name.rpartition("-")[2]].append(
            stained_places(brown(virtual))[negative & tissue_of(rgb, 1.0)]
        )
    kinds = ("lymphoid", "muscle", "collagen", "inflammation", "fat", "tumour")
    return {kind: np.concatenate(found[kind]).mean() for kind in kinds if kind in found}


def input_qc(stainer: Stainer, clean: list, artefacts: list) -> dict:
    """AUROC against the clean tiles. A real artefact's place is not marked, so a tile scores by its worst 48 px.
    Drawn faults are at their mildest, and score by the mean where they lie."""
    networks, rng = Networks.load(stainer.bundle, [], CPU, torch.float32), seeded(1)

    def scores(rgb: np.ndarray) -> np.ndarray:
        return fault_score({signal: to_cell_map(values[0]) for signal, values in networks(rgb[None]).items()})

    def worst(rgb: np.ndarray) -> float:
        return cv2.blur(scores(rgb) * tissue_cells(rgb, USUAL_GLASS_RGB), (3, 3)).max()

    def separation(bad: list, good: list) -> float:
        return auroc([*bad, *good], [True] * len(bad) + [False] * len(good))

    clean = [rgb for rgb in clean if tissue_cells(rgb, USUAL_GLASS_RGB).sum() >= 8]
    figures = {
        "real": separation([*map(worst, artefacts)], [*map(worst, clean)]),
        "real_tiles": len(artefacts),
    }
    usual = [scores(rgb)[tissue_cells(rgb, USUAL_GLASS_RGB)].mean() for rgb in clean]
    for kind, spoil in DRAWN.items():
        spoilt = []
        for rgb in clean:
            image, where = spoil(to_images(rgb[None], CPU)[0], 0.0, rng)
            if (
                cells := tissue_cells(rgb, USUAL_GLASS_RGB) & (cell_means(where.numpy(), 16) > 0.5)
            ).sum() >= 8:
                spoilt.append(scores(as_rgb(image[None])[0])[cells].mean())
        figures[kind] = separation(spoilt, usual)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="atlas")
    parser.add_argument("--part", choices=("test", "val"), default="test")
    arguments = parser.parse_args()
    stainer = Stainer(arguments.model, "cpu")
    held_out = {name: getattr(read_patch_set(arguments.data / name), arguments.part) for name in SOURCES}
    for name, patches in held_out.items():
        show(f"verdicts, {name}", verdicts(stainer, patches))
    show("false brown", false_brown(stainer, held_out["Atlas"]))
    real = read_patch_set(arguments.data / "artefacts").test
    show(
        "input QC",
        input_qc(stainer, *([read_rgb(each.he) for each in part] for part in (held_out["Atlas"], real))),
    )


if __name__ == "__main__":
    main()
