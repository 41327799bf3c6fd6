"""Object storage on a folder."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polystain_models.errors import Outage
from polystain_service.room import has_room
from polystain_service.store.storage import CHUNK_BYTES, Pulse, StorageFull, prove, unavailable


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        with _outages():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def put(self, key: str, path: Path, pulse: Pulse | None = None) -> None:
        target = self.root / key
        partial = target.with_name(f".{secrets.token_hex(8)}")
        with _outages():
            self._require_room(0)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                try:
                    partial.hardlink_to(path)
                except OSError:  # another file system, or one without links
                    self._require_room(path.stat().st_size)
                    shutil.copyfile(path, partial)
                _sync(partial)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            _sync(target.parent)

    def _require_room(self, more_bytes: int) -> None:
        if not has_room(self.root, more_bytes):
            raise unavailable("its disk is full; delete jobs or add space", StorageFull)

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
        prove(self)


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
        raise unavailable(
            error.strerror, StorageFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else Outage
        ) from error
