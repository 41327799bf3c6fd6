"""`prepare` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from polystain_app.cli.console import JsonFlag, print_json, progress_bar

commands = typer.Typer()


@commands.command()
def prepare(
    table: Annotated[
        Path, typer.Argument(help="A CSV file with the columns case, he, stained, stain, pairing.")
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
        outcome = (
            f"{row.pairs} of {row.patches} patches paired" if row.pairs else "did not register; used unpaired"
        )
        print(f"line {row.line}, {row.stain}: {outcome}")
    for stain in prepared.stains:
        train, val = stain.train, stain.val
        print(
            f"{stain.name}: {train.pairs} + {val.pairs} pairs, unpaired {train.unpaired_he} + {val.unpaired_he} H&E "
            f"and {train.unpaired_stained} + {val.unpaired_stained} stained (training + held out by {stain.split_by})"
        )
    if any(stain.split_by == "region" for stain in prepared.stains):
        print("Scores on a split by region are about unseen parts of the same slides, not new patients.")
    print(f"Check the overlays in {out / REPORT_PAGE}")
