"""Slides on their way in. Each waits on this gateway's disk, where it is checked before it is stored."""

import hashlib
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio

from polystain_models.errors import PolystainError
from polystain_service.room import has_room
from polystain_service.settings import GIB, Settings
from polystain_service.store.storage import unavailable


class Spool:
    """Keeps the bytes of all the slides in transit under one bound."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._used_bytes = 0
        self._lock = threading.Lock()

    @asynccontextmanager
    async def file(self) -> AsyncIterator[SpoolFile]:
        file = SpoolFile(self)
        try:
            yield file
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(file.remove)

    def count(self, more_bytes: int) -> None:
        with self._lock:
            if more_bytes > 0 and self._used_bytes + more_bytes > self.settings.spool_gib * GIB:
                raise unavailable("this gateway's space for uploads is in use")
            self._used_bytes += more_bytes


class SpoolFile:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._digest = hashlib.sha256()
        self.size_bytes = 0
        with _disk_faults():
            self._folder = tempfile.TemporaryDirectory()
            self.path = Path(self._folder.name, "slide")
            self._file = self.path.open("wb")

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._spool.settings.check_slide_size(self.size_bytes + len(data))
        if not has_room(self.path.parent, len(data)):
            raise unavailable("this gateway's disk is full")
        self._spool.count(len(data))
        self.size_bytes += len(data)
        self._digest.update(data)
        with _disk_faults():
            self._file.write(data)

    def finish(self, expected_sha256: str | None) -> str:
        """Close the file, and return its hash."""
        with _disk_faults():
            self._file.close()
        sha256 = self._digest.hexdigest()
        if expected_sha256 and expected_sha256.lower() != sha256:
            raise PolystainError("checksum_mismatch", f"what arrived has the SHA-256 {sha256}; send it again")
        return sha256

    def remove(self) -> None:
        try:
            self._file.close()
        finally:
            self._spool.count(-self.size_bytes)
            self._folder.cleanup()


@contextmanager
def _disk_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unavailable(f"this gateway's disk: {error.strerror}") from error
