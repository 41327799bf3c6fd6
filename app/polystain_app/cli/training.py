"""`polystain train`."""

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
        str | None, typer.Option("--from", metavar="BUNDLE", help="Add the recipe's stains to this model.")
    ] = None,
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

    with progress_bar() as progress:
        bundle = run.train(
            read_recipe(recipe), out, catalog.find(base) if base else None, resume, device, progress
        )
    if bundle and as_json:
        stains = [stain.name for stain in bundle.manifest.stains]
        print_json({"bundle": bundle.folder, "sha256": bundle.sha256, "stains": stains})
    elif bundle:
        print(
            f"The bundle is {bundle.folder}. Check it with `polystain evaluate` before `polystain models add`."
        )
