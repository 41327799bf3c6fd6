"""What a user can ask of one staining. The library, the command line and the gateway all validate with this."""

from typing import Any, Literal

from pydantic import Field, field_validator

from polystain.geometry import Region
from polystain_models.schema import Record

OutputFormat = Literal["tiff", "ome-tiff", "dicom"]


class StainOptions(Record):
    stains: tuple[str, ...] = Field(min_length=1, max_length=64)
    """A list, or names separated by commas."""
    mpp: float | None = Field(default=None, gt=0)
    """The slide's µm/px; overrides what the file says."""
    overlap: float = Field(default=0.6, ge=0, le=0.9)
    tiling: Literal["auto", "windows"] = "auto"
    region: Region | None = None
    """In the slide plane: "X,Y,W,H" or four numbers."""
    qc: Literal["reject", "warn"] = "reject"
    format: OutputFormat = "tiff"

    @field_validator("stains", mode="before")
    @classmethod
    def _split_stains(cls, value: Any) -> Any:
        return (
            [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value
        )

    @field_validator("region", mode="before")
    @classmethod
    def _name_corners(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = value.split(",")
        if not isinstance(value, list | tuple):
            return value
        if len(value) != 4:
            raise ValueError("give four whole numbers, X,Y,W,H, in the slide's full-resolution pixels")
        return dict(zip(("x", "y", "width", "height"), value, strict=True))

    @field_validator("region")
    @classmethod
    def _check_region(cls, region: Region | None) -> Region | None:
        if region and (region.empty or region.x < 0 or region.y < 0):
            raise ValueError("X and Y must not be negative, and W and H must be positive")
        return region
