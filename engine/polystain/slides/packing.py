"""A slide of several files travels as one ZIP."""

import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePath


def members(slide: Path) -> dict[str, Path]:
    """The files of a folder, or of a `.mrxs` and its folder, by their names in the ZIP. Empty for one file."""
    if slide.is_dir():
        return _files(slide, "")
    if slide.suffix.lower() == ".mrxs" and slide.with_suffix("").is_dir():
        # Renamed, because a slide's name can be a patient's.
        return {"slide.mrxs": slide, **_files(slide.with_suffix(""), "slide/")}
    return {}


def is_litter(name: PurePath) -> bool:
    """What file managers and archivers add to a folder. OME-Zarr's own headers start with a dot too."""
    return any(part.startswith((".", "__MACOSX")) and not part.startswith(".z") for part in name.parts)


def _files(folder: Path, prefix: str) -> dict[str, Path]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {prefix + file.relative_to(folder).as_posix(): file for file in files}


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
