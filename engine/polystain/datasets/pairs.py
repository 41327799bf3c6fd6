"""Reading the table of slides, as people save it from a spreadsheet."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from pydantic import TypeAdapter, ValidationError

from polystain.datasets.layout import HE_ONLY
from polystain.tables import Line, read_table
from polystain_models.errors import PolystainError
from polystain_models.manifest import StainName

Pairing = Literal["restained", "consecutive", "unpaired"]

_REQUIRED = ("case", "he")
_OPTIONAL: tuple[str, ...] = (
    "stained",
    "stain",
    "pairing",
    "annotations",
    "channel",
    "threshold",
    "landmarks",
)
_OPTIONAL += ("he_mpp", "stained_mpp", "he_scene", "stained_scene")


@dataclass(frozen=True)
class SlideFile:
    path: Path
    mpp: float | None
    scene: int | None = None


@dataclass(frozen=True)
class Row:
    line: int
    case: str
    stain: str
    """`HE_ONLY` without a stained slide."""
    he: SlideFile | None
    stained: SlideFile | None
    pairing: Pairing
    annotations: Path | None = None
    channel: str = ""
    """If the stained slide is fluorescence: its channel's name or number."""
    threshold: float | None = None
    """That channel's value from which a cell is positive."""
    landmarks: Path | None = None

    @property
    def is_labelled(self) -> bool:
        return bool(self.annotations or self.channel)

    @property
    def slides(self) -> dict[str, SlideFile]:
        """By column."""
        return {column: file for column, file in (("he", self.he), ("stained", self.stained)) if file}


def read_pairs(path: Path) -> list[Row]:
    """Refusals name a line and a column, never a file or a case: those may carry a patient's name."""
    rows: list[Row] = []
    spellings: dict[tuple[str, str], str] = {}
    for line in read_table(path, _REQUIRED, _OPTIONAL, "invalid_dataset"):
        cells = line.cells
        cells["stain"] = cells["stain"] or ("" if cells["channel"].isdecimal() else cells["channel"])
        for column in ("case", "stain"):
            cells[column] = spellings.setdefault((column, cells[column].casefold()), cells[column])
        rows.append(_row(line))
    return _without_repeats(rows)


def _row(source: Line) -> Row:
    line, cells = source.number, source.cells
    he, stained = (_slide(source, column) for column in ("he", "stained"))
    if not cells["case"] or not (he or stained):
        raise _invalid(f"line {line} needs a case and at least one slide")
    annotations, landmarks = (_file(source, column) for column in ("annotations", "landmarks"))
    if (cells["channel"] or landmarks) and not (he and stained):
        raise _invalid(f"line {line}: channel and landmarks need both slides, he and stained")
    if annotations and (stained or not he):
        raise _invalid(f"line {line}: annotations are of the H&E; give a stained slide a row of its own")
    if stained is None and annotations is None:
        return Row(line, cells["case"], HE_ONLY, he, None, "unpaired")

    stain, pairing = cells["stain"], "restained" if cells["channel"] else cells["pairing"].casefold()
    if not _is_stain_name(stain):
        raise _invalid(
            f"line {line}, stain: give a name other than {HE_ONLY}, of up to 40 letters, digits, spaces and . _ + - /"
        )
    if he is None or stained is None:
        return Row(line, cells["case"], stain, he, stained, "unpaired", annotations)
    if (he.path, he.scene) == (stained.path, stained.scene):
        raise _invalid(f"line {line} gives the same file as he and as stained")
    if cells["channel"] and cells["pairing"].casefold() not in ("", "restained"):
        raise _invalid(f"line {line}, pairing: fluorescence must be of the same section, so leave it empty")
    threshold = source.number_in("threshold", "the channel's value from which a cell is positive")
    for known in get_args(Pairing):
        if pairing == known:
            return Row(
                line, cells["case"], stain, he, stained, known, None, cells["channel"], threshold, landmarks
            )
    raise _invalid(f"line {line}, pairing: write restained, consecutive or unpaired")


def _is_stain_name(name: str) -> bool:
    try:
        return TypeAdapter[str](StainName).validate_python(name).upper() != HE_ONLY
    except ValidationError:
        return False


def _file(line: Line, column: str) -> Path | None:
    if (path := line.path(column)) and not path.exists():
        raise PolystainError(
            "not_found",
            f"line {line.number}, {column}: there is no such file; paths count from the table's folder",
        )
    return path and path.resolve()


def _slide(line: Line, column: str) -> SlideFile | None:
    if not (path := _file(line, column)):
        return None
    return SlideFile(
        path, line.number_in(f"{column}_mpp", "a number of µm/px"), line.scene(f"{column}_scene")
    )


def _without_repeats(rows: list[Row]) -> list[Row]:
    """A slide in two cases would be trained on and held out at once."""
    first: dict[tuple[Path, int | None], tuple[int, tuple[str, str, float | None]]] = {}
    distinct: dict[tuple[SlideFile | None, SlideFile | None, str], Row] = {}
    for row in rows:
        for slide, stain in ((row.he, HE_ONLY), (row.stained, "" if row.channel else row.stain)):
            if slide:
                facts = row.case, stain, slide.mpp
                line, known = first.setdefault((slide.path, slide.scene), (row.line, facts))
                if known != facts:
                    raise _invalid(
                        f"lines {line} and {row.line} give one slide a different case, stain or µm/px"
                    )
        earlier = distinct.setdefault((row.he, row.stained, row.stain), row)
        if replace(earlier, line=row.line) != row:
            raise _invalid(
                f"lines {earlier.line} and {row.line} give the same slides a different pairing or labels"
            )
    return list(distinct.values())


def _invalid(detail: str) -> PolystainError:
    return PolystainError("invalid_dataset", detail)
