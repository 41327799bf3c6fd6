"""Object storage: the interface that folder.py and s3.py implement.

Keys are `slides/SLIDE/slide`, `uploads/UPLOAD/PART`, `work/JOB/PART` and `results/JOB/ATTEMPT/FILE`.
"""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from polystain_models.errors import PolystainError

CHUNK_BYTES = 2**20

Pulse = Callable[[], None]
"""Called while bytes move. It may raise to stop the transfer."""


class Storage(Protocol):
    """An outage raises `storage_unavailable`; an object that is not there, FileNotFoundError."""

    def put(self, key: str, path: Path, pulse: Pulse | None = None) -> None:
        """Store a file, whole or not at all. The caller may delete the file afterwards, but not change it."""

    def read(self, key: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """Bytes `start` to `stop` (exclusive), in chunks. The object is opened before this returns."""

    def fetch(self, key: str, spare: Path, sha256: str, pulse: Pulse) -> Path:
        """The object as a file to read: itself if it is one, or else a checked copy at `spare`."""

    def delete(self, prefix: str) -> None:
        """Remove everything under a prefix that ends in a slash, half-written objects included."""

    def check(self) -> None:
        """Raise unless the storage answers."""


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unavailable(cause: object) -> PolystainError:
    return PolystainError("storage_unavailable", f"the storage is not available ({cause}); try again")
