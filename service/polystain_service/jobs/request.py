"""What a caller asks of a job, and what makes two requests the same."""

import hashlib
import json
import re
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from pydantic import Field, field_validator

from polystain.options import StainOptions
from polystain_models.catalog import DEFAULT_MODEL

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
    source_url: Url | None = None
    sha256: Sha256 | None = Field(default=None, description="Of the form's file, to have it checked.")
    model: str = Field(default=DEFAULT_MODEL, max_length=200, description="NAME or NAME@VERSION.")
    priority: int = Field(default=0, ge=-100, le=100, description="Higher goes first.")
    metadata: dict[MetadataKey, MetadataValue] = Field(default_factory=dict, max_length=32)
    webhook_url: Url | None = None

    @field_validator("priority", mode="before")
    @classmethod
    def _name_priority(cls, value: Any) -> Any:
        return PRIORITIES.get(value.strip().lower(), value) if isinstance(value, str) else value

    @property
    def options(self) -> StainOptions:
        return StainOptions.parse(self.model_dump(include=set(StainOptions.model_fields)))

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
