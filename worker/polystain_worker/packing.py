"""A slide of several files travels as one ZIP."""

import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path


def members(slide: Path) -> dict[str, Path]:
    """The files of a folder, or of a `.mrxs` and its folder, by their names in the ZIP. Empty for one file."""
    if slide.is_dir():
        root, files = slide, [*slide.rglob("*")]
    elif slide.suffix.lower() == ".mrxs" and slide.with_suffix("").is_dir():
        root, files = slide.parent, [slide, *slide.with_suffix("").rglob("*")]
    else:
        return {}
    return {file.relative_to(root).as_posix(): file for file in sorted(files) if file.is_file()}


def pack(files: dict[str, Path], target: Path, pulse: Callable[[], None] | None = None) -> None:
    """Without times or compression: the same slide gives the same bytes, so its upload can resume."""
    with zipfile.ZipFile(target, "w") as archive:
        for name, path in files.items():
            with (
                path.open("rb") as source,
                archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as entry,
            ):
                shutil.copyfileobj(source, entry, 2**20)
            if pulse:
                pulse()
