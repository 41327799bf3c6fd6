"""Reading the table of slides, as people save it from a spreadsheet."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from pydantic import TypeAdapter, ValidationError

from polystain.datasets.layout import HE_ONLY
from polystain.tables import Line, read_table
from polystain_models.errors import PolystainError
from polystain_models.manifest import StainName

Pairing = Literal["restained", "consecutive", "unpaired"]

_REQUIRED = ("case", "he", "stained", "stain")
_OPTIONAL = ("pairing", "he_mpp", "stained_mpp", "he_scene", "stained_scene")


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
        for column in ("case", "stain"):
            cells[column] = spellings.setdefault((column, cells[column].casefold()), cells[column])
        rows.append(_row(line))
    return _without_repeats(rows)


def _row(source: Line) -> Row:
    line, cells = source.number, source.cells
    he, stained = (_slide(source, column) for column in ("he", "stained"))
    if not cells["case"] or not (he or stained):
        raise _invalid(f"line {line} needs a case and at least one slide")
    if stained is None:
        return Row(line, cells["case"], HE_ONLY, he, None, "unpaired")

    stain, pairing = cells["stain"], cells["pairing"].casefold()
    if not _is_stain_name(stain):
        raise _invalid(
            f"line {line}, stain: give a name other than {HE_ONLY}, of up to 40 letters, digits, spaces and . _ + - /"
        )
    if he is None:
        return Row(line, cells["case"], stain, None, stained, "unpaired")
    if (he.path, he.scene) == (stained.path, stained.scene):
        raise _invalid(f"line {line} gives the same file as he and as stained")
    for known in get_args(Pairing):
        if pairing == known:
            return Row(line, cells["case"], stain, he, stained, known)
    raise _invalid(f"line {line}, pairing: write restained, consecutive or unpaired")


def _is_stain_name(name: str) -> bool:
    try:
        return TypeAdapter[str](StainName).validate_python(name).upper() != HE_ONLY
    except ValidationError:
        return False


def _slide(line: Line, column: str) -> SlideFile | None:
    if not (path := line.path(column)):
        return None
    if not path.exists():
        raise PolystainError(
            "not_found",
            f"line {line.number}, {column}: there is no such file; paths count from the table's folder",
        )
    mpp = line.number_in(f"{column}_mpp", "a number of µm/px")
    return SlideFile(path.resolve(), mpp, line.scene(f"{column}_scene"))


def _without_repeats(rows: list[Row]) -> list[Row]:
    """A slide in two cases would be trained on and held out at once."""
    first: dict[tuple[Path, int | None], tuple[int, tuple[str, str, float | None]]] = {}
    distinct: dict[tuple[SlideFile | None, SlideFile | None], Row] = {}
    for row in rows:
        for slide, stain in ((row.he, HE_ONLY), (row.stained, row.stain)):
            if slide:
                facts = row.case, stain, slide.mpp
                line, known = first.setdefault((slide.path, slide.scene), (row.line, facts))
                if known != facts:
                    raise _invalid(
                        f"lines {line} and {row.line} give one slide a different case, stain or µm/px"
                    )
        earlier = distinct.setdefault((row.he, row.stained), row)
        if earlier.pairing != row.pairing:
            raise _invalid(f"lines {earlier.line} and {row.line} give the same slides a different pairing")
    return list(distinct.values())


def _invalid(detail: str) -> PolystainError:
    return PolystainError("invalid_dataset", detail)
