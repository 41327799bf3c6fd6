"""The entry point: gathers the commands, and turns a refusal into one line and exit status 1."""

import sys
from typing import Annotated

import typer

from polystain_app.cli import datasets, inspection, models, rating, service, staining, training
from polystain_app.cli.console import print_error
from polystain_models.errors import PolystainError

app = typer.Typer(
    help="Virtual stains of H&E slides. Every result is synthetic and is not for diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (staining, inspection, service, models, datasets, training, rating):
    app.add_typer(module.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"polystain {version('polystain')}")
        raise typer.Exit


@app.callback()
def _flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except PolystainError as error:
        print_error(error)
        sys.exit(1)
