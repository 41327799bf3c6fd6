"""What is known about a slide."""

from typing import Literal

from polystain.slides.limits import MAX_MPP, MIN_MPP
from polystain_models.errors import PolystainError
from polystain_models.schema import Record


class SlideInfo(Record):
    """Geometry only: this goes into reports."""

    width: int
    height: int
    mpp: float | None
    mpp_source: str | None
    """`user`, `vendor`, `ome-xml` or `resolution-tag`."""
    mpp_y: float | None = None
    """Down the slide; `mpp` is across it. They differ where pixels are not square."""
    offset_x: int = 0
    offset_y: int = 0
    """Where the scanned bounds, and so the slide plane, begin in OpenSlide's level 0."""
    format: str | None = None
    levels: int = 1
    colour: Literal["as-scanned"] = "as-scanned"
    """Stored values are used as they are, in training and staining alike: no ICC profile is applied."""

    def require_mpp(self, given: float | None = None) -> float:
        """The slide's µm/px, or `given` in its place, if it can be stained at that."""
        across, down = (self.mpp, self.mpp_y) if given is None else (given, given)
        if across is None:
            raise PolystainError(
                "mpp_missing",
                "the file states no credible µm/px; give it with --mpp or the field mpp "
                "(about 0.25 for a 40x scan, 0.5 for 20x)",
            )
        for mpp in (across, down or across):
            if not MIN_MPP <= mpp <= MAX_MPP:
                raise PolystainError(
                    "mpp_out_of_range",
                    f"{mpp:.4g} µm/px is outside {MIN_MPP:g} to {MAX_MPP:g}; send the full-resolution scan, "
                    "or correct the value with --mpp or the field mpp",
                )
        return across
