"""What the gateway and the workers stand on, opened from the settings."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

from polystain_models.errors import PolystainError
from polystain_service.settings import Settings
from polystain_service.store.database import Database
from polystain_service.store.folder import FolderStorage
from polystain_service.store.storage import Storage

log = logging.getLogger(__name__)

OUTAGES = ("not_ready", "storage_unavailable")
"""The error codes that say nothing about a job: it is tried again for as long as they last."""


@dataclass(frozen=True)
class Backends:
    settings: Settings
    database: Database
    storage: Storage

    @classmethod
    def open(cls, settings: Settings) -> "Backends":
        return cls(settings, Database(settings.database), open_storage(settings.storage))

    def prepare(self, patience_seconds: float = 60) -> None:
        """Migrate the database and check the storage, waiting for servers that are starting too."""
        deadline = time.monotonic() + patience_seconds
        while True:
            try:
                self.database.migrate()
                self.storage.check()
                return
            except PolystainError as error:
                if error.code not in OUTAGES or time.monotonic() > deadline:
                    raise
                # The driver's words name a wrong host or password, and no slide is involved yet.
                log.warning("waiting: %s: %s", error.detail, error.__cause__)
                time.sleep(1)


def open_storage(url: str) -> Storage:
    if url.startswith("s3://"):
        from polystain_service.store.s3 import S3Storage

        return S3Storage(url)
    if "://" in url.removeprefix("file://"):
        raise PolystainError("invalid_setting", "POLYSTAIN_STORAGE_URL is a folder or s3://bucket/prefix")
    return FolderStorage(Path(url.removeprefix("file://")))
