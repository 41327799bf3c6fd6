"""CSV that a spreadsheet opens as data."""

import csv
import io
from collections.abc import Iterable, Sequence

from fastapi import Response

Cell = str | int | float | None


class CsvResponse(Response):
    media_type = "text/csv"


def csv_response(file_name: str, headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> CsvResponse:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(headings)
    writer.writerows([_inert(cell) for cell in row] for row in rows)
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    return CsvResponse(
        text.getvalue().encode("utf-8-sig"),
        headers={"Content-Disposition": f'attachment; filename="{file_name}"'},
    )


def _inert(cell: Cell) -> Cell:
    """An apostrophe keeps text that starts like a formula from being run as one."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{cell}" if formula else cell
