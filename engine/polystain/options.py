"""What a user can ask of one staining. The library, the command line and the gateway all validate with this."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from polystain.geometry import Region
from polystain_models.errors import PolystainError
from polystain_models.schema import Record

if TYPE_CHECKING:
    from polystain.slides.info import SlideInfo

OutputFormat = Literal["tiff", "ome-tiff", "dicom"]


# DICOM separates values with a backslash, and allows no control character.
_DICOM_TEXT = r"^[^\\\x00-\x1f]+$"
_NAMES_A_PATIENT = ("dicom_patient_id", "dicom_study_uid", "dicom_accession")


class StainOptions(Record):
    model_config = ConfigDict(use_attribute_docstrings=True)

    stains: tuple[str, ...] = Field(min_length=1, max_length=64)
    """The stains to make, in any letter case: a list, or names separated by commas."""
    mpp: float | None = Field(default=None, gt=0)
    """The slide's µm/px. It overrides what the file says."""
    scene: int | None = Field(default=None, ge=1)
    """Which of a file's several pieces of tissue, from 1."""
    overlap: float = Field(default=0.6, ge=0, le=0.9)
    """Of neighbouring windows, from 0 to 0.9."""
    tiling: Literal["auto", "windows"] = "auto"
    """`windows` computes every window, even where they could share their work."""
    region: Region | None = None
    """Only this part of the slide: X,Y,W,H in its full-resolution pixels."""
    qc: Literal["reject", "warn"] = "reject"
    """`reject` withholds a stain that can't be trusted. `warn` delivers it, with its verdict."""
    format: OutputFormat = "tiff"
    """Of the stains' files."""
    dicom_link: bool = False
    """File a DICOM result under the patient and study of its DICOM slide."""
    dicom_patient_id: str | None = Field(default=None, max_length=64, pattern=_DICOM_TEXT)
    """File a DICOM result under this patient."""
    dicom_study_uid: str | None = Field(default=None, max_length=64, pattern=r"^[0-9]+(\.[0-9]+)+$")
    """With the patient's id: file it in this study."""
    dicom_accession: str | None = Field(default=None, max_length=16, pattern=_DICOM_TEXT)
    """With the patient's id: its accession number."""

    @property
    def names_a_patient(self) -> bool:
        return self.dicom_patient_id is not None

    def for_report(self) -> dict[str, Any]:
        """What was asked, without a patient's numbers."""
        fields = self.model_dump(mode="json", include=set(StainOptions.model_fields) - set(_NAMES_A_PATIENT))
        return fields | {"dicom_patient_given": self.names_a_patient}

    def check_slide(self, slide: SlideInfo) -> None:
        """All that the slide's header can show to be wrong with these options."""
        slide = slide.in_scene(self.scene)
        slide.require_mpp(self.mpp)
        slide.require_inside(self.region)
        if self.dicom_link and slide.format != "dicom":
            raise PolystainError(
                "invalid_field", "dicom_link: the slide is not DICOM; give dicom_patient_id instead"
            )

    @model_validator(mode="after")
    def _check_filing(self) -> Self:
        given = any(getattr(self, name) for name in _NAMES_A_PATIENT)
        if (given or self.dicom_link) and self.format != "dicom":
            raise ValueError("the dicom_ options need the format dicom")
        if given and (self.dicom_link or not self.dicom_patient_id):
            raise ValueError("give either dicom_link, or dicom_patient_id with its study and accession")
        return self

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
