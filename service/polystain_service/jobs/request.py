"""What a caller asks of a job, and what makes two requests the same."""

import hashlib
import json
import re
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from pydantic import Field, field_validator

from polystain.options import StainOptions
from polystain.slides.info import SlideInfo
from polystain.tiling import Tiling
from polystain_models.errors import PolystainError
from polystain_models.manifest import Manifest
from polystain_models.schema import Record

MOST_METADATA = 32
PRIORITIES = {"low": -10, "normal": 0, "high": 10}

# PostgreSQL's text cannot hold NUL.
_NO_NUL = r"^[^\x00]*$"
MetadataKey = Annotated[str, Field(min_length=1, max_length=64, pattern=_NO_NUL)]
MetadataValue = Annotated[str, Field(max_length=512, pattern=_NO_NUL, coerce_numbers_to_str=True)]
Url = Annotated[str, Field(min_length=1, max_length=8192, pattern=_NO_NUL)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]

# The query fields of S3, Google Cloud Storage, CloudFront and Azure that differ each time a URL is signed.
_SIGNATURE = re.compile(
    r"x-amz-.*|x-goog-.*|signature|expires|awsaccesskeyid|googleaccessid|policy|key-pair-id"
    r"|sig|s[eptv]|spr|sip|sk[a-z]+",
    re.IGNORECASE,
)


class JobRequest(StainOptions):
    slide_id: Annotated[str, Field(max_length=64, pattern=_NO_NUL)] | None = None
    """A slide that was uploaded before. Give this, `source_url` or the form's `file`."""
    source_url: Url | None = None
    """Where a worker fetches the slide. The operator must have allowed it."""
    sha256: Sha256 | None = None
    """Of the form's file, to have it checked."""
    model: str | None = Field(default=None, max_length=200)
    """NAME or NAME@VERSION. Without it, the service's default."""
    priority: int = Field(default=0, ge=-100, le=100)
    """Among the project's own jobs, higher goes first. `low`, `normal` and `high` are -10, 0 and 10."""
    metadata: dict[MetadataKey, MetadataValue] = Field(default_factory=dict, max_length=MOST_METADATA)
    """Your own labels, by which jobs can be found. The pages show `accession` and `slide`."""
    webhook_url: Url | None = None
    """Gets a signed event when the job starts and when it ends. The operator must have allowed it."""

    @field_validator("priority", mode="before")
    @classmethod
    def _name_priority(cls, value: Any) -> Any:
        return PRIORITIES.get(value.strip().lower(), value) if isinstance(value, str) else value

    @property
    def options(self) -> StainOptions:
        return StainOptions.parse(self.model_dump(include=set(StainOptions.model_fields)))

    def check_work(self, slide: SlideInfo, manifest: Manifest, most_gigapixels: float) -> None:
        """All that the slide's header shows to be wrong with the job, its size included."""
        self.check_slide(slide)
        slide = slide.in_scene(self.scene)
        region, across = slide.require_inside(self.region), slide.require_mpp(self.mpp)
        pixels = region.width * region.height * across * (self.mpp or slide.mpp_y or across) / manifest.mpp**2
        usual = Tiling.choose(manifest, StainOptions(stains=self.stains))
        gigapixels = pixels * max(1, Tiling.choose(manifest, self).passes / usual.passes) / 1e9
        if gigapixels > most_gigapixels:
            raise PolystainError(
                "job_too_large",
                f"this is the work of {gigapixels:.3g} gigapixels, and the limit is {most_gigapixels:g}; check the "
                "µm/px, or ask for a region or the usual overlap and tiling (POLYSTAIN_MAX_JOB_GIGAPIXELS)",
            )

    def fingerprint(self, slide_sha256: str) -> str:
        """Equal for retries of one request, whatever their boundaries, field order or URL signatures."""
        fields = self.model_dump(mode="json", exclude={"sha256"}, exclude_defaults=True)
        fields["stains"] = sorted({name.casefold() for name in self.stains})
        fields["file"] = slide_sha256
        for name in ("source_url", "webhook_url"):
            address, _, query = fields.get(name, "").partition("?")
            kept = [pair for pair in parse_qsl(query, True) if not _SIGNATURE.fullmatch(pair[0])]
            fields[name] = f"{address}?{urlencode(kept)}"
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


class Correction(Record):
    metadata: dict[MetadataKey, MetadataValue | None] = Field(
        max_length=MOST_METADATA, description="The keys to change. Null removes one, and the others stay."
    )
