"""Object storage: the interface that folder.py and s3.py implement.

Keys are `slides/SLIDE/slide`, `uploads/UPLOAD/PART`, `work/JOB/PART`, `results/JOB/ATTEMPT/FILE`,
`studies/STUDY/IMAGE` and `checks/RANDOM/check`.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from polystain_models.errors import Outage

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
        """Raise unless the storage lets the service write, read and delete."""


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class StorageFull(Outage):
    """What is stored can still be read and deleted."""


def unavailable(cause: object, kind: type[Outage] = Outage) -> Outage:
    return kind("storage_unavailable", f"the storage is not available ({cause}); try again")


def prove(storage: Storage) -> None:
    """Write, read and delete an object, as the service will."""
    prefix, content = (
        f"checks/{secrets.token_hex(8)}/",
        Path(__file__).with_name("__init__.py"),
    )  # needs no disk
    storage.put(f"{prefix}check", content)
    try:
        if b"".join(storage.read(f"{prefix}check")) != content.read_bytes():
            raise unavailable("it gives back other bytes than it was given")
    except FileNotFoundError:
        raise unavailable("it loses what it is given") from None
    finally:
        storage.delete(prefix)
