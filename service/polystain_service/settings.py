"""The service's settings, from POLYSTAIN_* variables. docs/operations.md describes each."""

import base64
import socket
from pathlib import Path
from typing import Literal

from pydantic import Field, FilePath, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from polystain_models.errors import PolystainError

PREFIX = "POLYSTAIN_"
GIB = 2**30
_SCHEMES = {
    "database_url": ("postgresql://", "postgres://", "postgresql+psycopg://", "sqlite:///"),
    "broker_url": ("redis://", "rediss://"),
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("polystain-data")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    storage_url: str | None = None
    scratch_dir: Path | None = None
    public_url: str | None = Field(default=None, pattern=r"^https?://")

    api_key: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    source_allow: str | None = None
    webhook_allow: str = ""
    ca_file: FilePath | None = None

    retention_days: float = Field(default=30, gt=0, le=36500)
    viewer_link_days: float = Field(default=30, gt=0, le=36500)
    abandoned_hours: float = Field(default=24, gt=0, le=8760)
    max_queued_jobs: int = Field(default=1000, gt=0)
    max_open_uploads: int = Field(default=200, gt=0)
    max_job_gigapixels: float = Field(default=12, gt=0)
    max_slide_gib: float = Field(default=64, gt=0)
    spool_gib: float = Field(default=128, gt=0)
    slide_cache_gib: float = Field(default=32, gt=0)

    device: Literal["auto", "cpu", "cuda"] = "auto"
    part_px: int | None = None
    lease_seconds: float = Field(default=15, ge=2)
    stall_seconds: float = Field(default=600, gt=0)

    @field_validator("webhook_secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        try:
            if secret is None or base64.b64decode(secret.get_secret_value().removeprefix("whsec_") + "=="):
                return secret
        except ValueError:
            pass
        raise ValueError("give whsec_ and base64, such as whsec_$(openssl rand -base64 32)")

    @field_validator("database_url", "broker_url")
    @classmethod
    def _check_scheme(cls, url: SecretStr | None, field: ValidationInfo) -> SecretStr | None:
        schemes = _SCHEMES[str(field.field_name)]
        if url and not url.get_secret_value().startswith(schemes):
            raise ValueError(f"must start with {' or '.join(schemes)}")
        return url

    @field_validator("part_px")
    @classmethod
    def _check_part(cls, part_px: int | None) -> int | None:
        if part_px not in (None, 1024, 2048, 4096):
            raise ValueError("must be 1024, 2048 or 4096")
        return part_px

    @classmethod
    def load(cls, data_dir: Path | None = None) -> Settings:
        try:
            return cls(data_dir=data_dir) if data_dir else cls()
        except ValidationError as error:
            faults = [
                f"{PREFIX}{str(e['loc'][0]).upper()}: {e['msg'].removeprefix('Value error, ')}"
                for e in error.errors()
            ]
            raise PolystainError("invalid_setting", "; ".join(faults)) from None

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.data_dir.resolve() / 'polystain.db'}"

    @property
    def storage(self) -> str:
        return self.storage_url or str(self.data_dir / "objects")

    @property
    def scratch(self) -> Path:
        return (self.scratch_dir or self.data_dir / "scratch").resolve()

    @property
    def health_file(self) -> Path:
        """A worker writes its state here every few seconds, while it reaches the database."""
        return self.scratch / f"health-{socket.gethostname()}"

    @property
    def retention_seconds(self) -> float:
        return self.retention_days * 86400

    @property
    def abandoned_seconds(self) -> float:
        return self.abandoned_hours * 3600

    @property
    def max_slide_bytes(self) -> int:
        return int(self.max_slide_gib * GIB)

    def check_slide_size(self, size_bytes: int) -> None:
        if size_bytes > self.max_slide_bytes:
            raise PolystainError(
                "slide_too_large",
                f"the slide is over this service's limit of {self.max_slide_gib:g} GiB ({PREFIX}MAX_SLIDE_GIB)",
            )
