"""`polystain inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from polystain_app.cli.console import JsonFlag, print_json
from polystain_app.cli.staining import summary

if TYPE_CHECKING:
    from polystain.report import Report

commands = typer.Typer()


@commands.command()
def inspect(
    file: Annotated[
        Path, typer.Argument(help="A slide, a folder or ZIP of one, or a result's file or folder.")
    ],
    scene: Annotated[int, typer.Option(help="Of a file that has several.")] = 1,
    as_json: JsonFlag = False,
) -> None:
    """Show a slide's size and µm/px; for a result, what made it and its verdicts."""
    from polystain.outputs.provenance import NOTICE, read_provenance
    from polystain.report import Report
    from polystain.slides.open import open_image

    if report := Report.read(file):
        print(report.model_dump_json(indent=2) if as_json else _result(report))
        return
    with open_image(file, scene=scene) as slide:
        slide.check_readable()
    info, provenance = slide.info, read_provenance(slide.reader.description)
    if as_json:
        print_json(info.model_dump() | {"synthetic": provenance is not None, "provenance": provenance})
        return

    mpp = "not stated; give --mpp to stain it"
    if info.mpp:
        across, down = f"{info.mpp:.4g}", f"{info.mpp_y:.4g}"
        mpp = f"{across if across == down else f'{across} × {down}'} ({info.mpp_source})"
    rows = {
        "format": info.format,
        "size": f"{info.width} × {info.height} px",
        "µm/px": mpp,
        "levels": ", ".join(f"{level.scale:.5g}x" for level in slide.levels),
        "fingerprint": info.fingerprint,
    }
    for number, each in enumerate(info.scenes, 1):
        rows[f"scene {number}"] = f"{each.width} × {each.height} px"
    if info.focal_plane:
        rows["plane"] = f"{info.focal_plane} is the sharpest"
    if info.offset_x or info.offset_y:
        rows["offset"] = f"{info.offset_x}, {info.offset_y} px in OpenSlide's level 0"
    if provenance is not None:
        print(NOTICE)
        rows |= provenance
    for name, value in rows.items():
        print("".join(filter(str.isprintable, f"{name:<12} {value}")))


def _result(report: Report) -> str:
    slide, made = report.slide, "A virtual result, not for diagnosis"
    if report.software and report.created_at:
        made += f", made on {report.created_at:%Y-%m-%d at %H:%M} UTC by Polystain {report.software.version}"
    scene = f", scene {slide.scene}" if slide.scene else ""
    lines = [
        made,
        f"Model: {report.model.name}@{report.model.version} ({report.model.sha256[:12]})",
        f"Slide: {slide.width} × {slide.height} px{scene}, fingerprint {slide.fingerprint or 'not recorded'}",
        "Options: "
        + ", ".join(f"{name}={_listed(value)}" for name, value in (report.options or {}).items() if value),
        summary(report),
        f"Files: {', '.join(file.name for file in report.files)}",
    ]
    return "\n".join(lines)


def _listed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
