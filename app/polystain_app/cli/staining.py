"""`polystain run`."""

import signal
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from polystain.options import StainOptions
from polystain_app.cli.console import JsonFlag, print_error, print_json, progress_bar, teller
from polystain_app.cli.options import with_stain_options
from polystain_models.errors import PolystainError

if TYPE_CHECKING:
    from polystain.cohort.entries import Entry
    from polystain.cohort.summary import Outcome
    from polystain.report import Report
    from polystain.stainer import Stainer

commands = typer.Typer()

Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="SLIDE|FOLDER|TABLE.csv...", help="Slides, folders of them, or tables.", readable=False
    ),
]


@commands.command()
@with_stain_options
def run(
    inputs: Inputs,
    options: StainOptions,
    out: Annotated[Path, typer.Option("--out", "-o", help="With several slides, each gets a folder in it.")],
    model: Annotated[
        str | None,
        typer.Option(
            help="An installed bundle's name, or a bundle's folder.", show_default="the default model"
        ),
    ] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda")] = "auto",
    again: Annotated[
        bool, typer.Option("--again", help="Also stain the slides that were done before.")
    ] = False,
    he: Annotated[
        bool, typer.Option(help="Also write the H&E as the model saw it, for `polystain view`.")
    ] = True,
    as_json: JsonFlag = False,
) -> None:
    """Stain slides on this machine. Run it again to go on where it stopped."""
    from polystain.cohort.entries import Entry, is_single, list_entries
    from polystain.cohort.results import Shelf
    from polystain.cohort.run import run_cohort
    from polystain_models import catalog

    bundle = catalog.find(model)
    names = [stain.name for stain in bundle.manifest.select(options.stains)]

    @cache
    def stainer() -> Stainer:  # torch takes seconds to load, which a refusal or a rerun is spared
        from polystain import Stainer

        return Stainer(bundle.folder, device)

    def make(entry: Entry, folder: Path) -> Report:
        with progress_bar() as progress:
            return stainer().stain(
                entry.slide, out=folder, progress=progress, with_he=he, **dict(entry.options)
            )

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # a scheduler's kill must leave no draft behind
    if not is_single(inputs, out):
        outcomes = run_cohort(
            list_entries(inputs, options, out), names, bundle.sha256, out, make, again, teller(as_json)
        )
        if as_json:
            print_json([_as_json(each, out) for each in outcomes])
        end_with_errors(outcomes)
        return
    entry = Entry("", inputs[0], options)
    earlier = None if again else Shelf(out, [entry], bundle.sha256, search=False).collect(entry)
    if earlier and earlier.rejection:
        raise PolystainError("qc_rejected", earlier.rejection)
    report = earlier or make(entry, out)
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        print(summary(report), f"Results are in {out}{', from an earlier run' * bool(earlier)}", sep="\n")


def end_with_errors(outcomes: Sequence[Outcome]) -> None:
    refused = [(each.entry.slide, each.error) for each in outcomes if each.error]
    for slide, error in refused:
        print_error(PolystainError(error.code, f"{slide}: {error.detail}"))
    if refused:
        raise typer.Exit(1)


def summary(report: Report) -> str:
    lines = [f"Input QC: {report.qc.verdict}, on {report.qc.tissue_mm2:.1f} mm² of tissue"]
    lines += [f"  {reason}" for reason in report.qc.reasons]
    if not report.model.trained:
        lines.append("The model is untrained: its pictures mean nothing.")
    for stain in report.stains:
        words: list[str] = ["WITHHELD" if stain.withheld else stain.verdict]
        if stain.mean_confidence is not None:
            words.append(f"mean confidence {stain.mean_confidence:.2f}")
        if stain.positive_fraction is not None:
            words.append(f"positive on {stain.positive_fraction:.1%} of the tissue")
        lines.append(f"Virtual {stain.name}: {', '.join(words)}")
        lines += [f"  {stain.reason}"] if stain.reason else []
    return "\n".join(lines)


def _as_json(outcome: Outcome, out: Path) -> dict[str, Any]:
    found: dict[str, Any] = {"folder": out / outcome.entry.id, "slide": outcome.entry.slide}
    if outcome.error or not outcome.report:
        return found | {
            "error": outcome.error and {"code": outcome.error.code, "detail": outcome.error.detail}
        }
    return found | {"report": outcome.report.model_dump(mode="json")}
