"""Object storage on a folder."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polystain_service.store.storage import CHUNK_BYTES, Pulse, unavailable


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
