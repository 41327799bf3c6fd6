"""Reading the table of slides, as people save it from a spreadsheet."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from pydantic import TypeAdapter, ValidationError

from polystain.datasets.layout import HE_ONLY
from polystain_models.errors import PolystainError
from polystain_models.manifest import StainName

Pairing = Literal["restained", "consecutive", "unpaired"]

_REQUIRED = ("case", "he", "stained", "stain")
_OPTIONAL = ("pairing", "hempp", "stainedmpp")
_LARGEST_BYTES = 16 << 20


@dataclass(frozen=True)
class SlideFile:
    path: Path
    mpp: float | None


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
    for line, cells in _table(_text(path)):
        for column in ("case", "stain"):
            cells[column] = spellings.setdefault((column, cells[column].casefold()), cells[column])
        rows.append(_row(line, cells, path.parent))
    if not rows:
        raise _invalid("the table has a header but no rows")
    return _without_repeats(rows)


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise _invalid("the table is larger than 16 MB; give the CSV file that lists the slides")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise PolystainError("not_found", f"the table of slides cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise _invalid('the table is not UTF-8 text; save it as "CSV UTF-8"') from None


def _table(text: str) -> list[tuple[int, dict[str, str]]]:
    """The header is the first line that has the required columns, with whichever separator shows them."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise _invalid(f"line {reader.line_num}: {error}") from None
        for index, (_, cells) in enumerate(lines):
            header = _names(cells)
            if set(_REQUIRED) <= set(header):
                body = [(line, cells) for line, cells in lines[index + 1 :] if _names(cells) != header]
                return [(line, _cells(line, header, cells)) for line, cells in body if any(cells)]
    raise _invalid("no header was found; the table needs the columns case, he, stained, stain and pairing")


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]


def _cells(line: int, header: list[str], cells: list[str]) -> dict[str, str]:
    if repeated := [name for name in (*_REQUIRED, *_OPTIONAL) if header.count(name) > 1]:
        raise _invalid(f"the header has the column {repeated[0]} twice")
    if any(cells[len(header) :]):
        raise _invalid(f"line {line} has more cells than the header; put quotes around a cell with a comma")
    return dict.fromkeys((*_REQUIRED, *_OPTIONAL), "") | dict(zip(header, cells, strict=False))


def _row(line: int, cells: dict[str, str], folder: Path) -> Row:
    he, stained = (_slide(line, cells, column, folder) for column in ("he", "stained"))
    if not cells["case"] or not (he or stained):
        raise _invalid(f"line {line} needs a case and at least one slide")
    if stained is None:
        return Row(line, cells["case"], HE_ONLY, he, None, "unpaired")

    stain, pairing = cells["stain"], cells["pairing"].casefold()
    if not _is_stain_name(stain):
        raise _invalid(
            f"line {line}, stain: give a name other than {HE_ONLY}, of up to 40 letters, digits, spaces and . _ + -"
        )
    if he is None:
        return Row(line, cells["case"], stain, None, stained, "unpaired")
    if he.path == stained.path:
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


def _slide(line: int, cells: dict[str, str], column: str, folder: Path) -> SlideFile | None:
    if not cells[column]:
        return None
    path = (folder / Path(cells[column].replace("\\", "/")).expanduser()).resolve()
    if not path.exists():
        raise PolystainError(
            "not_found", f"line {line}, {column}: there is no such file; paths count from the table's folder"
        )
    # No scanner has thousands of µm/px, so a comma can only be a decimal one.
    written = cells[f"{column}mpp"].replace(",", ".")
    try:
        return SlideFile(path, float(written) if written else None)
    except ValueError:
        raise _invalid(f"line {line}, {column}_mpp: give a number of µm/px, or leave it empty") from None


def _without_repeats(rows: list[Row]) -> list[Row]:
    """A slide in two cases would be trained on and held out at once."""
    first: dict[Path, tuple[int, tuple[str, str, float | None]]] = {}
    distinct: dict[tuple[SlideFile | None, SlideFile | None], Row] = {}
    for row in rows:
        for slide, stain in ((row.he, HE_ONLY), (row.stained, row.stain)):
            if slide:
                facts = row.case, stain, slide.mpp
                line, known = first.setdefault(slide.path, (row.line, facts))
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
