"""What tells slides apart without a name, and without reading gigabytes."""

import hashlib
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from polystain.slides import packing

SAMPLES, SAMPLE_BYTES = 256, 4096
_ZIP = b"PK\x03\x04"

Member = tuple[int, Callable[[], IO[Any]]]
"""A file's size, and what opens it."""


def fingerprint(slide: Path) -> str:
    """Of every file's size, and of 1 MiB spread evenly over their bytes. A copy has the same under any name, and so
    has a folder and its ZIP. Raises OSError or BadZipFile."""
    files = packing.members(slide) or {"slide": slide}
    if len(files) == 1 and slide.is_file():
        with slide.open("rb") as file:
            if file.read(len(_ZIP)) == _ZIP:
                with zipfile.ZipFile(file) as archive:
                    entries = [each for each in archive.infolist() if not each.is_dir()]
                    return _of(
                        {each.filename: (each.file_size, partial(archive.open, each)) for each in entries}
                    )
    return _of({name: (path.stat().st_size, partial(path.open, "rb")) for name, path in files.items()})


def _of(members: dict[str, Member]) -> str:
    files = [each for name, each in sorted(members.items()) if not packing.is_litter(PurePosixPath(name))]
    total_bytes, digests = sum(size for size, _ in files), []
    for size, open_file in files[:: len(files) // SAMPLES + 1]:
        digest, count = hashlib.sha256(), max(2, SAMPLES * size // max(total_bytes, 1))
        with open_file() as file:
            if size <= 2 * count * SAMPLE_BYTES:
                digest.update(file.read())
            else:
                for index in range(count):
                    file.seek((size - SAMPLE_BYTES) * index // (count - 1))
                    digest.update(file.read(SAMPLE_BYTES))
        digests.append(digest.hexdigest())
    return hashlib.sha256(repr((sorted(size for size, _ in files), sorted(digests))).encode()).hexdigest()[
        :32
    ]
