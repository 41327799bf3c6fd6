"""From what the user names (slides, folders and tables) to a list of slides, each with the name of its result."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from polystain.cohort.finding import is_one_slide, slides_in
from polystain.options import StainOptions
from polystain.publishing import EARLIER
from polystain.tables import read_table
from polystain_models.errors import PolystainError

TABLE_FILE, LOG_FILE = "cohort.csv", "cohort.log"
_TABLES = (".csv", ".tsv", ".txt")
_TAKEN = re.compile(rf"\..*|cohort\.(csv|log)|report\.json|{EARLIER}\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    id: str
    """Its result's folder, below the cohort's."""
    slide: Path
    options: StainOptions


def is_single(inputs: Sequence[Path], out: Path | None) -> bool:
    """Whether this is one slide, whose result goes straight into `out`. A cohort stays one, however it shrinks."""
    first, *others = inputs
    if others or _is_table(first):
        return False
    return not first.is_dir() or (is_one_slide(first) and not (out and (out / TABLE_FILE).exists()))


def list_entries(inputs: Sequence[Path], options: StainOptions, out: Path | None) -> list[Entry]:
    if options.names_a_patient:
        raise PolystainError(
            "invalid_field", "dicom_patient_id: it would file all these slides under one patient"
        )
    found, roots = [], []
    for given in (Path(os.path.abspath(each)) for each in inputs):  # noqa: PTH100  (a link keeps its own name)
        if _is_table(given):
            rows = list(_of_table(given, options))
            found += rows
            roots += [row.slide.parent for row in rows if not row.id]
        elif given.is_dir() and (len(inputs) == 1 or not is_one_slide(given)):
            slides = [Entry("", slide, options) for slide in slides_in(given, out)]
            if not slides:
                raise PolystainError("unsupported_format", f"{given} holds no slide")
            found += slides
            roots.append(given.parent if slides[0].slide == given else given)
        else:
            found.append(Entry("", given, options))
            roots.append(given.parent)
    return _named(list(dict.fromkeys(found)), Path(os.path.commonpath(roots or [Path("/")])))


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLES and not path.is_dir()


def _of_table(table: Path, options: StainOptions) -> Iterator[Entry]:
    for line in read_table(table, ["slide"], ["id", "mpp", "scene"], "invalid_field"):
        slide, name = line.path("slide"), line.cells["id"].replace("\\", "/")
        if slide is None:
            raise line.refusal("slide", "give the slide's path, from the table's folder")
        parts = name.split("/")
        if name and not all(part and part.isprintable() and not _TAKEN.fullmatch(part) for part in parts):
            raise line.refusal(
                "id", "it becomes a folder, so it can't start with a dot or a slash, or be a result's file"
            )
        own = {"mpp": line.number_in("mpp", "a number of µm/px"), "scene": line.scene("scene")}
        given = options.model_copy(update={field: value for field, value in own.items() if value is not None})
        yield Entry(name, Path(os.path.normpath(slide)), given)


def _named(entries: list[Entry], root: Path) -> list[Entry]:
    """A name depends on the slide's own path, and never on its place in the list."""

    def name(entry: Entry, with_suffix: bool) -> str:
        below = PurePosixPath(entry.slide.relative_to(root))
        whole = with_suffix or (entry.slide.is_dir() and below.suffix.lower() != ".zarr")
        parts = (below if whole else below.with_suffix("")).parts
        return "/".join(f"_{part}" if _TAKEN.fullmatch(part) else part for part in parts)

    def key(name: str) -> str:  # some file systems see no difference between these
        return unicodedata.normalize("NFC", name).casefold()

    slides = Counter(entry.slide for entry in entries if not entry.id)
    short = Counter(
        key(name(entry, False)) for entry in {each.slide: each for each in entries if not each.id}.values()
    )
    named = []
    for entry in entries:
        if not entry.id:
            scene = f"-scene{entry.options.scene or 1}" * (slides[entry.slide] > 1)
            entry = replace(entry, id=name(entry, short[key(name(entry, False))] > 1) + scene)
        named.append(entry)
    (repeated, count), *_ = Counter(key(entry.id) for entry in named).most_common(1)
    if count > 1:
        raise PolystainError(
            "invalid_field",
            f"{count} slides would share the folder {repeated}; give each its own id in a table",
        )
    return named
