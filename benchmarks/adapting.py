"""How much a lab gains from its own outlines. One source is left out of a base model, and then plays the lab.

python -m benchmarks.adapting data/atlas -o runs/adapting
"""

import argparse
import json
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.__main__ import show
from polystain.datasets.labels import Known, Labels
from polystain.datasets.layout import Patch, read_patch_set
from polystain.datasets.prepare import PrepareOptions, prepare
from polystain.evaluation.evaluate import evaluate
from polystain.evaluation.options import EvaluateOptions
from polystain.training.recipe import Trust, read_recipe
from polystain.training.run import train
from polystain_models.bundle import Bundle


def base_without(source: Path, steps: int, folder: Path) -> Bundle:
    """The shipped recipe, cut short and without its teacher, who has seen the source."""
    recipe = read_recipe(Path("models/recipes/atlas.toml"))
    others = [
        each.model_copy(update={"data": source.with_name(each.data.name)})
        for each in recipe.labelled
        if each.data.name != source.name
    ]
    short = {"steps": steps, "average": 0.995, "teacher": None, "trust": Trust(input_steps=1, head_tiles=160)}
    return train(
        recipe.model_copy(update=short | {"name": "base", "labelled": tuple(others)}), folder, resume=True
    )


def outlines(known: np.ndarray) -> dict:
    """As QuPath exports them."""
    features = []
    for name, inside in (("Positive", known > Known.NEGATIVE), ("Negative", known == Known.NEGATIVE)):
        rings, tree = cv2.findContours(inside.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        for index in (index for index in range(len(rings)) if tree[0, index, 3] < 0):
            own = [
                rings[index],
                *(ring for ring, links in zip(rings, tree[0], strict=True) if links[3] == index),
            ]
            polygon = [(np.vstack([ring, ring[:1]])[:, 0] + 0.5).tolist() for ring in own]
            geometry = {"type": "Polygon", "coordinates": polygon}
            features.append(
                {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}}}
            )
    return {"type": "FeatureCollection", "features": features}


def table_of(patches: list[Patch], folder: Path) -> Path:
    folder.mkdir(parents=True)
    lines = ["case,he,he_mpp,stain,annotations"]
    for patch in patches:
        drawn = outlines(Labels.read(patch.labels["panCK"]).known)
        (folder / f"{patch.name}.geojson").write_text(json.dumps(drawn))
        lines.append(f"{patch.case},{patch.he.resolve()},1,panCK,{patch.name}.geojson")
    (folder / "lab.csv").write_text("\n".join(lines))
    return folder / "lab.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", "-o", type=Path, required=True)
    parser.add_argument("--source", default="EBHI")
    parser.add_argument("--base-steps", type=int, default=1200)
    parser.add_argument("--cases", type=int, nargs="+", default=[40, 20, 10, 5])
    parser.add_argument("--minutes", type=float, default=3)
    arguments = parser.parse_args()
    source = arguments.data / arguments.source
    base = base_without(source, arguments.base_steps, arguments.out / "base")
    shuffled = np.random.default_rng(0).permutation(np.array(read_patch_set(source).train))
    one_of_each_case = list({patch.case: patch for patch in shuffled}.values())
    for count in arguments.cases:
        folder, started = arguments.out / f"{count}-cases", time.monotonic()
        prepare(table_of(one_of_each_case[:count], folder), folder / "lab", PrepareOptions())
        prepared = time.monotonic()
        bundle = train(read_recipe(folder / "lab/recipe.toml", arguments.minutes), folder / "run", base)
        figures = {"prepare_s": prepared - started, "train_s": time.monotonic() - prepared}
        # On the lab's other cases; and on other organs, for what was forgotten.
        for data in (source, arguments.data / "Atlas"):
            options = EvaluateOptions(stain="panCK", against=str(base.folder))
            mean = evaluate(bundle.folder, data, folder / data.name, options).evaluations[0].mean
            figures[data.name] = {name: 1 - mean[name]["accuracy"].value for name in ("base@4", "model")}
        show(f"errors with {count} cases", figures)


if __name__ == "__main__":
    main()
