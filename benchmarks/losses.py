"""The table in docs/training.md: `compact`, trained for equal processor time under each paper's losses.

python -m benchmarks.losses CAM5.2=FOLDER HER2=FOLDER@0.92 --minutes 2 -o runs/losses
"""

import argparse
from pathlib import Path

import torch

from polystain.evaluation.evaluate import evaluate
from polystain.evaluation.options import EvaluateOptions
from polystain.evaluation.results import COLOUR_MAP, MODEL, NOTHING, Figure
from polystain.training.recipe import Recipe
from polystain.training.run import BUNDLE, CHECKPOINT, train

PAIRED = {"cycle": 10, "supervised": 10}
ASP = {"patch_nce": 10, "supervised_nce": 10, "pyramid": 10}
VARIANTS = {
    "unpaired": {"pairs": False, "losses": {"cycle": 10, "forward": 1, "identity": 1}},
    "paired": {"losses": PAIRED},
    "paired with masks": {"losses": PAIRED | {"masks": True}},
    "ASP": {"losses": ASP | {"adaptive": {"schedule": "lambda", "weight": "linear", "start": 0.75}}},
    "ours": {
        "favour_masked": 0.4,
        "losses": {"pooled": 4, "positivity": 10, "structure": 0.5, "grid": 5, "glass": 3},
    },
}
COLUMNS = {"r": 2, "Dice": 2, "PSNR": 1, "SSIM": 2, "CSS": 2}


def cell(figure: Figure | None, digits: int, interval: bool) -> str:
    if figure is None:
        return "–"
    spread = f" ({figure.low:.2f} to {figure.high:.2f})" if interval and figure.low is not None else ""
    return f"{figure.value:.{digits}f}{spread}"


def row(data: str, method: str, steps: object, figures: dict[str, Figure]) -> None:
    cells = [cell(figures.get(name), digits, name == "r") for name, digits in COLUMNS.items()]
    print("|", " | ".join([data, method, str(steps), *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", metavar="STAIN=FOLDER[@MPP]")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("-o", "--out", type=Path, required=True, help="finished runs in it are reused")
    arguments = parser.parse_args()
    print(f"| Data | Losses | Steps | {' | '.join(COLUMNS)} |\n{'|---' * (3 + len(COLUMNS))}|")
    for dataset in arguments.datasets:
        name, _, place = dataset.partition("=")
        folder, _, mpp = place.partition("@")
        for variant, fields in VARIANTS.items():
            recipe = Recipe.parse(
                {
                    "name": "trial",
                    "mpp": mpp or 1,
                    "steps": 10**6,
                    "minutes": arguments.minutes,
                    "checkpoint_every": 10**6,
                }
                | {
                    "batch": 4,
                    "tile_px": 128,
                    "reconstruction": 0,
                    "trust": {"input_steps": 0, "head_tiles": 16},
                }
                | {"stains": [{"name": name, "kind": "antibody", "data": folder, **fields}]}
            )
            run = arguments.out / f"{name} {variant}"
            train(recipe, run, resume=True)
            options = EvaluateOptions(stain=name, max_crops=0)
            figures = (
                evaluate(run / BUNDLE, Path(folder), run / "evaluation", options)
                .evaluations[0]
                .overall.figures
            )
            row(name, variant, torch.load(run / CHECKPOINT, weights_only=True)["step"], figures[MODEL])
        for baseline in (COLOUR_MAP, NOTHING):
            row(name, f"*{baseline}*", "", figures[baseline])


if __name__ == "__main__":
    main()
