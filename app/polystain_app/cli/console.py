"""How commands talk: results on stdout, progress and refusals on stderr."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from polystain_models.errors import PolystainError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_error(error: PolystainError) -> None:
    print(f"error: {error.code}: {' '.join(error.detail.split())}", file=sys.stderr)


def teller(as_json: bool) -> Callable[[str], None]:
    """Prints a line of progress at once, unless stdout is kept for JSON."""
    return lambda line: None if as_json else print(line, flush=True)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yields a function that takes a stage's name and the share done. It draws only on a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda stage, done: bar.update(task, description=stage, completed=done)
