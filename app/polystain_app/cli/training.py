"""`polystain train`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from polystain_app.cli.console import JsonFlag, print_json, progress_bar

commands = typer.Typer()


@commands.command()
def train(
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE.toml")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The run's folder; the bundle ends up in it.")],
    base: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="BUNDLE", help="Adapt this model: fine-tune its stains, or add new ones."
        ),
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="End the training after so many minutes.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue from the run's last checkpoint.")
    ] = False,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda")] = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Train and calibrate a bundle."""
    from polystain.training import run
    from polystain.training.recipe import read_recipe
    from polystain_models import catalog

    def tell(line: str) -> None:
        if not sys.stderr.isatty():
            print(line, file=sys.stderr, flush=True)

    with progress_bar() as progress:
        bundle = run.train(
            read_recipe(recipe, minutes),
            out,
            catalog.find(base) if base else None,
            resume,
            device,
            progress,
            tell,
        )
    if bundle and as_json:
        stains = [stain.name for stain in bundle.manifest.stains]
        print_json({"bundle": bundle.folder, "sha256": bundle.sha256, "stains": stains})
    elif bundle:
        for stain in bundle.manifest.stains:
            if stain.against_baselines == "no better":
                print(
                    f"warning: {stain.name} did not beat its baselines on held-out tissue, and will be withheld."
                )
        print(
            f"The bundle is {bundle.folder}. Check it with `polystain evaluate` before `polystain models add`."
        )
