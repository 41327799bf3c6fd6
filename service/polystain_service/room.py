"""Room on a local disk. Slides and results stop short of filling it, so that a database on it can go on."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

_MIB = 2**20


def has_room(folder: Path, more_bytes: int = 0) -> bool:
    usage = shutil.disk_usage(folder)
    return usage.free - more_bytes > min(256 * _MIB, usage.total // 16)


class Ballast:
    """A file that only holds space. If something else fills the disk, deleting it lets the database record the
    deletions that free the rest."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes = min(16 * _MIB, shutil.disk_usage(path.parent).total // 32)

    def trim(self) -> None:
        """Drop it on a full disk, and take it on again once there is room."""
        with suppress(OSError):
            if shutil.disk_usage(self._path.parent).free < self._bytes // 4:
                self._path.unlink()
            elif not self._path.exists() and has_room(self._path.parent, self._bytes):
                self._path.write_bytes(
                    os.urandom(self._bytes)
                )  # zeros would take no room on some file systems
