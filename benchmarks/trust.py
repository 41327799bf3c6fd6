"""Does a bundle notice bad input, and does its verdict follow its accuracy? All on a recipe's held-out tissue.

python -m benchmarks.trust models/recipes/atlas.toml [--model BUNDLE]
"""

import argparse
import re
from pathlib import Path

import numpy as np
import torch

from benchmarks.__main__ import show
from polystain import Stainer
from polystain.device import to_images
from polystain.evaluation import samples
from polystain.evaluation.measuring import judged_cells
from polystain.evaluation.positivity import cell_means, positive_share
from polystain.evaluation.ranking import auroc
from polystain.geometry import Region
from polystain.inference.networks import Networks, to_cell_map
from polystain.tissue import USUAL_GLASS_RGB
from polystain.training.batches import Data
from polystain.training.colour import scale_dyes
from polystain.training.faults import DRAWN
from polystain.training.observer import as_rgb, tissue_of
from polystain.training.recipe import Recipe, read_recipe
from polystain.training.sources import draw, read_splits
from polystain.training.tiles import cut
from polystain.training.trainer import seeded
from polystain.trust.input_qc import fault_score
from polystain.trust.signals import INPUT_REALISM
from polystain_models.manifest import CELL_PX

CPU = torch.device("cpu")
TILES = 150
DYES = [
    (1, 1),
    (1.2, 1.2),
    (0.8, 0.8),
    (1.25, 0.8),
    (0.8, 1.25),
    (1.5, 1.5),
    (0.65, 0.65),
    (1.5, 0.7),
    (0.7, 1.5),
    (0.5, 1),
]


def input_qc(stainer: Stainer, recipe: Recipe, data: Data) -> dict:
    """AUROC between clean and spoilt 256 px tiles, each fault at its mildest strength. A tile's score is the mean
    over its tissue, or over the spoilt part of it."""
    networks, rng = Networks.load(stainer.bundle, [], CPU, torch.float32), seeded(1)
    folders = [*(stain.data for stain in recipe.stains), *recipe.further_stained]
    stained = [source for folder in folders for source in read_splits(folder, recipe)[1].stained]

    def scores(kind: str) -> np.ndarray:
        found = []
        while len(found) < TILES:
            rgb = cut(draw(stained if kind == "not_he" else data.held_out_he, 1, rng), 256, rng)
            cells = tissue_of(rgb)[0].numpy()
            if kind in DRAWN:
                image, where = DRAWN[kind](to_images(rgb, CPU)[0], 0.0, rng)
                rgb, cells = as_rgb(image[None]), cells & (cell_means(where.numpy(), 16) > 0.5)
            if cells.sum() >= 8:
                maps = {signal: to_cell_map(values[0]) for signal, values in networks(rgb).items()}
                found.append(
                    [
                        fault_score(maps)[cells].mean(),
                        -maps[INPUT_REALISM][cells].mean(),
                        maps[INPUT_REALISM].std(),
                    ]
                )
        return np.array(found)

    clean, spoilt = scores("clean"), np.arange(2 * TILES) >= TILES
    return {
        kind: {
            name: auroc(column, spoilt)
            for name, column in zip(
                ("qc", "realism", "deviation"), np.vstack([clean, scores(kind)]).T, strict=True
            )
        }
        for kind in (*DRAWN, "not_he")
    }


def recoloured(stainer: Stainer, name: str, pairs: list) -> dict:
    """The held-out pairs side by side as one slide, with haematoxylin and eosin scaled."""
    real = np.hstack([stained.read() for _, stained in pairs])
    figures = {}
    for dyes in DYES:
        he = np.hstack([as_rgb(scale_dyes(to_images(each.read()[None], CPU), *dyes))[0] for each, _ in pairs])
        result = stainer.examine_array(he, [name], mpp=stainer.bundle.manifest.mpp)[name]
        figures[f"H x{dyes[0]}, E x{dyes[1]}"] = {
            "verdict": result.report.verdict,
            "unfamiliar": result.report.unfamiliar_fraction,
            **agreement(result.image, real),
        }
    return figures


def in_place(stainer: Stainer, name: str, pairs: list) -> dict:
    """The held-out pairs beside their true neighbours, on glass. Their names end in a column and a row."""
    side = len(pairs[0][0].read())
    cells = np.array([he.path.stem.split("_")[:-3:-1] for he, _ in pairs], int)
    corners = (cells - cells.min(0)) * side
    places = [Region(left, top, side, side) for top, left in corners.tolist()]
    slide = np.full((*(corners.max(0) + side), 3), USUAL_GLASS_RGB, np.uint8)
    for place, (he, _) in zip(places, pairs, strict=True):
        slide[place.slices] = he.read()
    mpp = stainer.bundle.manifest.mpp
    result = stainer.examine_array(slide, [name], mpp=mpp)[name]
    virtual = np.hstack([result.image[place.slices] for place in places])
    real = np.hstack([stained.read() for _, stained in pairs])
    tissue = np.hstack([samples.tissue_of(he.read(), mpp) for he, _ in pairs])
    maps = {
        signal: np.hstack([getattr(result, signal)[place.reduced(CELL_PX).slices] for place in places])
        for signal in ("confidence", "realism")
    }
    judged = judged_cells(virtual, real, tissue, maps, "dab")
    found = auroc(-judged["confidence"], judged["error"] > 1)
    return {"verdict": result.report.verdict, **agreement(virtual, real), "auroc": found}


def agreement(virtual: np.ndarray, real: np.ndarray) -> dict:
    ours, theirs = (positive_share(each, 32) > 0.25 for each in (virtual, real))
    return {
        "r": np.corrcoef(*(positive_share(each, 128).ravel() for each in (virtual, real)))[0, 1],
        "dice": 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("--model", default="atlas")
    arguments = parser.parse_args()
    recipe, stainer = read_recipe(arguments.recipe), Stainer(arguments.model, "cpu")
    data = Data(recipe)
    for kind, figures in input_qc(stainer, recipe, data).items():
        show(kind, figures)
    for each in data.stains:
        if each.stain.judged_by == "dab" and each.val.pairs:
            for dyes, figures in recoloured(stainer, each.stain.name, each.val.pairs).items():
                show(f"{each.stain.name}, {dyes}", figures)
            if all(re.search(r"_\d+_\d+$", he.path.stem) for he, _ in each.val.pairs):
                show(f"{each.stain.name}, in place", in_place(stainer, each.stain.name, each.val.pairs))


if __name__ == "__main__":
    main()
