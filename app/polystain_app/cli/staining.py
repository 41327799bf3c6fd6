"""`polystain run`."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from polystain_app.cli.console import JsonFlag, print_error, print_json, progress_bar
from polystain_models.errors import PolystainError

if TYPE_CHECKING:
    from polystain.report import Report

commands = typer.Typer()


@commands.command()
def run(
    slides: Annotated[
        list[Path], typer.Argument(metavar="SLIDE...", help="Files, folders or ZIPs.", readable=False)
    ],
    stains: Annotated[str, typer.Option(help="Separated by commas: panCK,CD3.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="With several slides, each gets a folder in it.")],
    model: Annotated[str, typer.Option(help="An installed bundle's name, or a bundle's folder.")] = "atlas",
    mpp: Annotated[
        float | None, typer.Option(help="The slides' µm/px; overrides what the files say.")
    ] = None,
    overlap: Annotated[float, typer.Option(help="Of neighbouring windows, 0 to 0.9.")] = 0.6,
    tiling: Annotated[str, typer.Option(metavar="auto|windows", help="`windows` shares no work.")] = "auto",
    region: Annotated[str | None, typer.Option(metavar="X,Y,W,H", help="In full-resolution pixels.")] = None,
    qc: Annotated[
        str, typer.Option(metavar="reject|warn", help="`warn` delivers doubtful stains too.")
    ] = "reject",
    format: Annotated[str, typer.Option(metavar="tiff|ome-tiff|dicom")] = "tiff",
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda")] = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Stain slides on this machine."""
    from polystain.options import StainOptions
    from polystain_models import catalog

    fields: dict[str, Any] = {
        "mpp": mpp,
        "overlap": overlap,
        "tiling": tiling,
        "region": region,
        "qc": qc,
        "format": format,
    }
    names = StainOptions.parse({"stains": stains} | fields).stains
    catalog.find(model).manifest.select(names)  # refuse before torch takes its seconds to load
    from polystain import Stainer

    stainer = Stainer(model, device)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # a scheduler's kill must leave no draft behind
    several = len(slides) > 1
    results: list[dict[str, Any]] = []
    for slide, folder in zip(slides, folders(slides, out) if several else [out], strict=True):
        try:
            with progress_bar() as progress:
                report = stainer.stain(slide, names, folder, progress=progress, **fields)
        except PolystainError as error:
            if not several:
                raise
            print_error(PolystainError(error.code, f"{slide}: {error.detail}"))
            results.append({"folder": folder, "error": {"code": error.code, "detail": error.detail}})
        else:
            results.append({"folder": folder, "report": report.model_dump(mode="json")})
            if not as_json:
                print(summary(report), f"Results are in {folder}", sep="\n")
    if as_json:
        print_json(results if several else results[0]["report"])
    if any("error" in result for result in results):
        raise typer.Exit(1)


def summary(report: "Report") -> str:
    lines = [f"Input QC: {report.qc.verdict}, on {report.qc.tissue_mm2:.1f} mm² of tissue"]
    lines += [f"  {reason}" for reason in report.qc.reasons]
    if not report.model.trained:
        lines.append("The model is untrained: its pictures mean nothing.")
    for stain in report.stains:
        confidence = "" if stain.mean_confidence is None else f", mean confidence {stain.mean_confidence:.2f}"
        lines.append(f"Virtual {stain.name}: {'WITHHELD' if stain.withheld else stain.verdict}{confidence}")
        lines += [f"  {stain.reason}"] if stain.reason else []
    return "\n".join(lines)


def folders(slides: list[Path], out: Path) -> list[Path]:
    """Named after the slides. Two slides with one name, such as a/HE.tif and b/HE.tif, never share a folder."""
    names: dict[str, str] = {}
    for slide in slides:
        name = stem = slide.resolve().stem
        number = 1
        while name.casefold() in names:
            number += 1
            name = f"{stem}-{number}"
        names[name.casefold()] = name
    return [out / name for name in names.values()]
