"""Object storage: the interface, and the implementation on a folder. s3.py has the other.

Keys are `slides/SLIDE/slide`, `uploads/UPLOAD/PART`, `work/JOB/PART` and `results/JOB/ATTEMPT/FILE`.
"""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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


def open_storage(url: str) -> Storage:
    if url.startswith("s3://"):
        from polystain_worker.s3 import S3Storage

        return S3Storage(url)
    if "://" in url.removeprefix("file://"):
        raise PolystainError("invalid_setting", "POLYSTAIN_STORAGE_URL is a folder or s3://bucket/prefix")
    return FolderStorage(Path(url.removeprefix("file://")))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unavailable(cause: object) -> PolystainError:
    return PolystainError("storage_unavailable", f"the storage is not available ({cause}); try again")


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        with _outages():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def put(self, key: str, path: Path, pulse: Pulse | None = None) -> None:
        target = self.root / key
        partial = target.with_name(f".{secrets.token_hex(8)}")
        with _outages():
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.hardlink_to(path)
            except OSError:  # another file system, or one without links
                shutil.copyfile(path, partial)
            _sync(partial)
            partial.replace(target)
            _sync(target.parent)

    def read(self, key: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        file = (self.root / key).open("rb")
        end = os.fstat(file.fileno()).st_size if stop is None else stop

        def chunks() -> Iterator[bytes]:
            with file:
                file.seek(start)
                while chunk := file.read(min(CHUNK_BYTES, end - file.tell())):
                    yield chunk

        return chunks()

    def fetch(self, key: str, spare: Path, sha256: str, pulse: Pulse) -> Path:
        return (self.root / key).resolve(strict=True)

    def delete(self, prefix: str) -> None:
        folder = self.root / prefix
        with _outages(), suppress(FileNotFoundError):
            shutil.rmtree(folder)

    def check(self) -> None:
        if not os.access(self.root, os.W_OK):
            raise unavailable("its folder cannot be written")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unavailable(errno.errorcode.get(error.errno or 0)) from error
