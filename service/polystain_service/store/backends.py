"""What the gateway and the workers stand on, opened from the settings."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import tenacity

from polystain_models.errors import Outage, PolystainError
from polystain_service.settings import Settings
from polystain_service.store.database import Database
from polystain_service.store.folder import FolderStorage
from polystain_service.store.storage import Storage, StorageFull

log = logging.getLogger(__name__)

START_SECONDS = 60


@dataclass(frozen=True)
class Backends:
    settings: Settings
    database: Database
    storage: Storage

    @classmethod
    def open(cls, settings: Settings) -> Backends:
        return cls(settings, Database(settings.database), open_storage(settings.storage))

    def migrate(self) -> None:
        def quote(
            error: Outage,
        ) -> bool:  # the driver's words name a wrong host or password, and no slide yet
            log.warning("the database says: %s", error.__cause__)
            return True

        outlasting(self.database.migrate, START_SECONDS, quote)

    def prepare(self) -> None:
        """Migrate the database and prove the storage, waiting for servers that are starting too."""
        self.migrate()
        with suppress(StorageFull):  # only a service that runs can delete jobs
            outlasting(self.storage.check, START_SECONDS, lambda error: not isinstance(error, StorageFull))


def outlasting[Result](
    work: Callable[[], Result], seconds: float, waiting: Callable[[Outage], bool] = lambda error: True
) -> Result:
    """Try each second through an outage of up to `seconds`, for as long as `waiting` says so."""

    def passes(error: BaseException) -> bool:
        if isinstance(error, Outage):
            log.warning("waiting: %s", error.detail)
        return isinstance(error, Outage) and waiting(error)

    retry, stop = tenacity.retry_if_exception(passes), tenacity.stop_after_delay(seconds)
    return tenacity.Retrying(retry=retry, stop=stop, wait=tenacity.wait_fixed(1), reraise=True)(work)


def open_storage(url: str) -> Storage:
    if url.startswith("s3://"):
        from polystain_service.store.s3 import S3Storage

        return S3Storage(url)
    if "://" in url.removeprefix("file://"):
        raise PolystainError("invalid_setting", "POLYSTAIN_STORAGE_URL is a folder or s3://bucket/prefix")
    return FolderStorage(Path(url.removeprefix("file://")))
