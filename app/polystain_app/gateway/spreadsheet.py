"""CSV as a download."""

from collections.abc import Iterable, Sequence

from fastapi import Response

from polystain.tables import Cell, write_table


class CsvResponse(Response):
    media_type = "text/csv"


def csv_response(file_name: str, headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> CsvResponse:
    disposition = f'attachment; filename="{file_name}"'
    return CsvResponse(write_table(headings, rows), headers={"Content-Disposition": disposition})
