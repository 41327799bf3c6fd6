"""What the gateway and the workers stand on, opened from the settings."""

import logging
import time
from dataclasses import dataclass

from polystain_models.errors import PolystainError
from polystain_worker.database import Database
from polystain_worker.settings import Settings
from polystain_worker.storage import Storage, open_storage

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
