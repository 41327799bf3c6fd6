"""`prepare` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from polystain_app.cli.console import JsonFlag, print_json, progress_bar

commands = typer.Typer()


@commands.command()
def prepare(
    table: Annotated[
        Path, typer.Argument(help="A CSV file with the columns case and he, and what you have of each stain.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="A new folder for the dataset.")],
    mpp: Annotated[float, typer.Option(help="The dataset's µm/px.")] = 1.0,
    patch: Annotated[int, typer.Option(help="The side of a patch in pixels.")] = 512,
    split: Annotated[
        str,
        typer.Option(help="case holds out whole cases where a stain has enough; region a stripe of each."),
    ] = "case",
    as_json: JsonFlag = False,
) -> None:
    """Register a lab's slides and cut them into patches for training."""
    from polystain.datasets.prepare import REPORT_PAGE, PrepareOptions, prepare

    options = PrepareOptions.parse({"mpp": mpp, "patch_px": patch, "split": split})
    with progress_bar() as progress:
        prepared = prepare(table, out, options, progress)
    if as_json:
        print_json(prepared.model_dump())
        return
    for row in prepared.registrations:
        outcome = f"{row.pairs} of {row.patches} patches paired"
        if row.shortfall:
            outcome = "registered, with no pairs" if row.fragments_found else "did not register"
            outcome += f"; {'left out' if row.threshold else 'used unpaired'}. {row.shortfall}"
        elif row.threshold:
            outcome += f"; positive from a value of {row.threshold}"
        print(f"line {row.line}, {row.stain}: {outcome}")
    for stain in prepared.stains:
        train, val = stain.train, stain.val
        print(
            f"{stain.name}: {train.pairs} + {val.pairs} pairs, {train.labelled} + {val.labelled} labelled, unpaired "
            f"{train.unpaired_he} + {val.unpaired_he} H&E and {train.unpaired_stained} + {val.unpaired_stained} "
            f"stained (training + held out by {stain.split_by})"
        )
    for warning in prepared.warnings:
        print(f"warning: {warning}")
    print(f"Check the overlays in {out / REPORT_PAGE}")
    print(f"Then train {', and from its bundle '.join(str(out / each) for each in prepared.recipes)}")


@commands.command()
def evaluate(
    model: Annotated[str, typer.Argument(help="A bundle's folder, or an installed model's name.")],
    data: Annotated[Path, typer.Argument(help="A dataset's folder, or a CSV file of whole slides.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for pages and figures.")] = Path(
        "evaluation"
    ),
    stain: Annotated[
        str | None, typer.Option(help="Only this stain; also for a folder of another name.")
    ] = None,
    against: Annotated[str | None, typer.Option(help="Another model to compare with, such as atlas.")] = None,
    mpp: Annotated[
        float | None, typer.Option(help="The patches' µm/px, if their folder doesn't say.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="case or region, if the folder doesn't say.")] = None,
    judge: Annotated[str | None, typer.Option(help="dab or colour. By default dab for antibodies.")] = None,
    max_crops: Annotated[int, typer.Option(help="Caps the images for FID, KID and PHV; 0 skips them.")] = 200,
    inception_weights: Annotated[Path | None, typer.Option(help="A file in place of the download.")] = None,
    resnet_weights: Annotated[Path | None, typer.Option(help="A file in place of the download.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Score a model on held-out tissue beside two baselines, and write that on its card."""
    from polystain.evaluation.evaluate import evaluate
    from polystain.evaluation.options import EvaluateOptions
    from polystain.evaluation.tables import markdown

    about_data = {"stain": stain, "against": against, "mpp": mpp, "split": split, "judge": judge}
    networks = {"inception_weights": inception_weights, "resnet_weights": resnet_weights, "device": device}
    options = EvaluateOptions.parse(about_data | networks | {"max_crops": max_crops})
    with progress_bar() as progress:
        done = evaluate(model, data, out, options, progress)
    if as_json:
        stains = [evaluation.model_dump() for evaluation in done.evaluations]
        print_json({"stains": stains, "pages": done.pages, "card": done.card})
        return
    for evaluation, page in zip(done.evaluations, done.pages, strict=True):
        print(f"{markdown(evaluation, name_cases=True)}\nLook at the worst cases in {page}\n")
    print(f"The model card is {done.card}\n\nVerdict")
    print("\n\n".join("\n".join(evaluation.verdict.sentences) for evaluation in done.evaluations))
