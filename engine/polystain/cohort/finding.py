"""The slides in a folder."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from polystain.report import REPORT_FILE
from polystain.slides.folders import dicom_series
from polystain.slides.packing import is_litter
from polystain.slides.sniff import PICTURES, ZARR_HEADERS, sniff
from polystain_models.errors import PolystainError

_ONE_FILE = {
    ".svs",
    ".tif",
    ".tiff",
    ".btf",
    ".tf8",
    ".qptiff",
    ".ndpi",
    ".scn",
    ".bif",
    ".czi",
    ".svslide",
    ".zip",
}
_ONE_FILE |= {".vsi", ".isyntax", ".i2syntax", ".mrxs", ".vms", ".vmu"}
"""Taken by their names, so that one that is damaged or can't be read gets its row and is not passed over."""
_PICTURES = {".png", ".jpg", ".jpeg"}
_BESIDE_A_SLIDE = re.compile(r"thumb|preview|label|macro|overview", re.IGNORECASE)


def is_one_slide(folder: Path) -> bool:
    """Whether the folder is a slide itself, or holds one and no other, right in it."""
    found = list(zip(range(2), slides_in(folder), strict=False))
    return len(found) == 1 and folder in (found[0][1], found[0][1].parent)


def slides_in(folder: Path, left_out: Path | None = None, seen: set[Path] | None = None) -> Iterator[Path]:
    """At any depth, in order of name. Results are not slides, and neither is anything under `left_out`."""
    seen = set() if seen is None else seen
    if (real := folder.resolve()) in seen or (seen and left_out and real == left_out.resolve()):
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder  # it gets a row that says why
        return
    names = {entry.name for entry in entries}
    if "Slidedat.ini" in names or names.intersection(ZARR_HEADERS):
        yield folder
        return
    kept = [entry for entry in entries if not is_litter(Path(entry.name))]
    files = [Path(entry) for entry in kept if not entry.is_dir()]
    if REPORT_FILE in names:
        files = [file for file in files if not file.name.startswith(("VIRTUAL-", "INPUT-"))]
    slides, series = _slides_among(files)
    data = {slide.stem for slide in slides if slide.suffix.lower() == ".mrxs"}
    below = [Path(entry) for entry in kept if entry.is_dir() and entry.name not in data]
    yield from [folder] if len(series) == 1 and not slides and not below else [*slides, *series]
    for each in below:
        yield from slides_in(each, left_out, seen)


def _slides_among(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """Those that are a slide each; and the largest file of each DICOM series."""
    slides, pictures, series = [], [], dict[object, list[Path]]()
    for file in files:
        kind = (
            "named"
            if file.suffix.lower() in _ONE_FILE
            else "png"
            if file.suffix.lower() in _PICTURES
            else None
        )
        with suppress(OSError):
            kind = kind or sniff(file)
        if kind == "dicom":
            series.setdefault(_series(file), []).append(file)
        elif kind in PICTURES:
            pictures.append(file)
        elif kind and kind != "zip":  # an office document is a ZIP too
            slides.append(file)
    if any(
        slide.suffix.lower() in (".vms", ".vmu") for slide in slides
    ):  # these keep their tiles as JPEG files
        pictures = []
    if slides or series:
        pictures = [picture for picture in pictures if not _BESIDE_A_SLIDE.search(picture.stem)]
    return sorted(slides + pictures), [
        max(each, key=lambda file: file.stat().st_size) for each in series.values()
    ]


def _series(file: Path) -> object:
    try:
        return dicom_series(file)
    except PolystainError:
        return None
