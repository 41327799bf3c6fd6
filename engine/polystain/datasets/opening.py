"""Opening a row's files, and saying how the row fared."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

import numpy as np

from polystain.datasets.pairs import Row
from polystain.datasets.registration.landmarks import Landmarks
from polystain.datasets.scan import Scan, overview_factor
from polystain.slides.open import open_image, open_slide
from polystain.slides.slide import Slide
from polystain.slides.view import View
from polystain_models.errors import PolystainError
from polystain_models.schema import Record


class Registration(Record):
    line: int
    case: str
    stain: str
    fragments: int
    fragments_found: int
    patches: int
    pairs: int
    median_agreement: float | None
    shortfall: str | None
    """How near a row without pairs came, and what to do."""
    threshold: float | None
    """The value of a fluorescence channel from which a cell was taken as positive."""

    @classmethod
    def of(
        cls,
        row: Row,
        fragments: int,
        found: int,
        patches: int,
        agreements: list[float],
        shortfall: str,
        threshold: float | None = None,
    ) -> Self:
        return cls(
            line=row.line,
            case=row.case,
            stain=row.stain,
            fragments=fragments,
            fragments_found=int(found),
            patches=patches,
            pairs=len(agreements),
            median_agreement=round(float(np.median(agreements)), 2) if agreements else None,
            shortfall=None if agreements else shortfall,
            threshold=threshold and float(f"{threshold:.4g}"),
        )


@contextmanager
def blaming(row: Row, column: str) -> Iterator[None]:
    """Adds to a file's refusal where in the table it stands."""
    try:
        yield
    except PolystainError as error:
        wanted = {"mpp_missing": "mpp", "scene_ambiguous": "scene"}.get(error.code)
        advice = f" (here, in a column {column}_{wanted})" if wanted else ""
        raise PolystainError(error.code, f"line {row.line}, {column}: {error.detail}{advice}") from None


@contextmanager
def open_column(row: Row, column: str) -> Iterator[Slide]:
    file, channel = row.slides[column], row.channel if column == "stained" else ""
    with ExitStack() as stack:
        with blaming(row, column):
            slide = stack.enter_context(
                open_image(file.path, file.mpp, file.scene, channel)
                if channel
                else open_slide(file.path, file.mpp, file.scene)
            )
            slide.require_mpp()
        yield slide


def remembered_as(slide: Slide) -> str:
    return f"{slide.info.fingerprint}/{slide.info.scene or 1}"


def fingerprints(rows: list[Row]) -> dict[str, list[str]]:
    """Of each case's slides. It opens them all, so that the last row's fault shows in seconds."""
    found: dict[str, set[str]] = {}
    for row in rows:
        for column in row.slides:
            with open_column(row, column) as slide:
                found.setdefault(row.case, set()).add(remembered_as(slide))
    return {case: sorted(own) for case, own in found.items()}


@contextmanager
def open_scans(row: Row, mpp: float) -> Iterator[dict[str, Scan]]:
    """The row's brightfield slides, by column."""
    with ExitStack() as stack:
        columns = ["he"] if row.channel else row.slides
        slides = {column: stack.enter_context(open_column(row, column)) for column in columns}
        factor, scans = overview_factor(list(slides.values()), mpp), {}
        for column, slide in slides.items():
            with blaming(row, column):
                scans[column] = Scan(slide, mpp, factor, is_he=column == "he")
        yield scans


def read_landmarks(row: Row, he: View, stained: View) -> Landmarks | None:
    with blaming(row, "landmarks"):
        return Landmarks.read(row.landmarks, he, stained) if row.landmarks else None
