"""`polystain inspect`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from polystain_app.cli.console import JsonFlag, print_json

commands = typer.Typer()


@commands.command()
def inspect(
    file: Annotated[Path, typer.Argument(help="A slide, a folder or ZIP of one, or a result.")],
    as_json: JsonFlag = False,
) -> None:
    """Show a slide's size and µm/px; for a result, the model that made it."""
    from polystain.outputs.provenance import NOTICE, read_provenance
    from polystain.slides.open import open_reader
    from polystain.slides.slide import Slide

    # Not open_slide, which refuses images of one band, such as confidence maps.
    with ExitStack() as resources:
        reader = open_reader(file, resources)
        slide = Slide(reader, mpp=None)
        slide.check_readable()
    info, provenance = slide.info, read_provenance(reader.description)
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
    }
    if info.offset_x or info.offset_y:
        rows["offset"] = f"{info.offset_x}, {info.offset_y} px in OpenSlide's level 0"
    if provenance is not None:
        print(NOTICE)
        rows |= provenance
    for name, value in rows.items():
        print("".join(filter(str.isprintable, f"{name:<9} {value}")))
