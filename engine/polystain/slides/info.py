"""What is known about a slide."""

from polystain_models.schema import Record


class SlideInfo(Record):
    """Geometry only: this goes into reports."""

    width: int
    height: int
    mpp: float | None
    mpp_source: str | None
