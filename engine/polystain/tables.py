"""Tables, as people save them from a spreadsheet and open them in one."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from polystain_models.errors import PolystainError

Cell = str | int | float | None
_LARGEST_BYTES = 16 << 20


@dataclass(frozen=True)
class Line:
    """A refusal names a line and a column, never what a cell holds: that may be a patient's name."""

    number: int
    cells: dict[str, str]
    """Every column that was asked for, empty where the table lacks it."""
    folder: Path
    code: str

    def refusal(self, column: str, advice: str) -> PolystainError:
        return PolystainError(self.code, f"line {self.number}, {column}: {advice}")

    def path(self, column: str) -> Path | None:
        written = self.cells[column].replace("\\", "/")
        return self.folder / Path(written).expanduser() if written else None

    def number_in(self, column: str, what: str) -> float | None:
        # No µm/px or scene is in the thousands, so a comma can only be a decimal one.
        written = self.cells[column].replace(",", ".")
        if written and not re.fullmatch(r"[0-9]*\.?[0-9]+([eE][-+]?[0-9]{1,2})?", written):
            raise self.refusal(column, f"give {what}, or leave it empty")
        return float(written) if written else None

    def scene(self, column: str) -> int | None:
        number = self.number_in(column, "a scene's number")
        if number is not None and (number < 1 or number % 1):
            raise self.refusal(column, "give a scene's number, from 1")
        return int(number) if number else None


def read_table(path: Path, required: Sequence[str], optional: Sequence[str], code: str) -> list[Line]:
    """The header is the first line that has the required columns, with whichever separator shows them. Refusals
    have this `code`."""
    text, known = (
        _text(path, code),
        dict(zip(_names([*required, *optional]), [*required, *optional], strict=True)),
    )
    readings = []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise PolystainError(code, f"line {reader.line_num}: {error}") from None
        headers = [
            index for index, (_, cells) in enumerate(lines) if set(_names(required)) <= set(_names(cells))
        ]
        readings += [lines[index:] for index in headers]
    if not readings:
        raise PolystainError(code, f"no header was found; the table needs the columns {', '.join(required)}")
    # A title may be the word "slide" too.
    (_, titles), *lines = max(
        readings, key=lambda lines: (len(known.keys() & _names(lines[0][1])), len(lines[0][1]))
    )
    header = _names(titles)
    if repeated := [name for name in known if header.count(name) > 1]:
        raise PolystainError(code, f"the header has the column {known[repeated[0]]} twice")
    found = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise PolystainError(
                code, f"line {number} has more cells than the header; put quotes around a cell with a comma"
            )
        if any(cells) and _names(cells) != header:
            given = {known[name]: cell for name, cell in zip(header, cells, strict=False) if name in known}
            found.append(Line(number, dict.fromkeys(known.values(), "") | given, path.parent, code))
    if not found:
        raise PolystainError(code, "the table has a header but no rows")
    return found


def write_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(cell) for cell in row] for row in (headings, *rows))
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel reads UTF-8 as the local code page


def _inert(cell: Cell) -> Cell:
    """An apostrophe keeps text that starts like a formula from being run as one."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{cell}" if formula else cell


def _text(path: Path, code: str) -> str:
    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise PolystainError(
                code, "the table is larger than 16 MB; give the CSV file that lists the slides"
            )
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise PolystainError("not_found", f"the table cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PolystainError(code, 'the table is not UTF-8 text; save it as "CSV UTF-8"') from None


def _names(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
