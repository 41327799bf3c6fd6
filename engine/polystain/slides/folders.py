"""Slides of several files: unpacking a ZIP, and finding the file that stands for the slide in a folder."""

import errno
import re
import zipfile
import zlib
from itertools import islice
from pathlib import Path, PurePosixPath

import openslide

from polystain.slides import limits
from polystain.slides.packing import is_litter
from polystain.slides.readers.base import corrupt
from polystain.slides.readers.vendor import vendor_refusal
from polystain.slides.sniff import PICTURES, ZARR_HEADERS, sniff
from polystain_models.errors import MachineFault, PolystainError

MAX_SERIES_FILES = 64
ENCRYPTED = 0x1


def unpack(archive_path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive_path) as archive:
            members = archive.infolist()
            for member in members:  # Windows PowerShell writes backslashes
                member.filename = member.filename.replace("\\", "/")
            _check_members(members, archive_path.stat().st_size)
            # zipfile stops at each member's declared size, and makes no links.
            archive.extractall(folder, members)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OSError) as error:
        # Clashing or overlong names and wild offsets are the archive's fault; a full disk is not.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise MachineFault(
                "storage_unavailable", "there is no room to unpack the ZIP; free some, or set TMPDIR"
            ) from None
        raise corrupt("the ZIP is cut off or damaged") from None


def _check_members(members: list[zipfile.ZipInfo], archive_bytes: int) -> None:
    unpacked_bytes = sum(member.file_size for member in members)
    limits.check_files(len(members), unpacked_bytes)
    if unpacked_bytes > max(limits.ZIP_ALLOWANCE_BYTES, limits.MAX_ZIP_RATIO * archive_bytes):
        raise PolystainError(
            "slide_too_large",
            f"the ZIP would inflate more than {limits.MAX_ZIP_RATIO} times; store its files uncompressed",
        )
    for member in members:
        name = PurePosixPath(member.filename)
        if name.is_absolute() or ".." in name.parts:
            raise PolystainError(
                "unsupported_format", "the ZIP names a place outside itself; zip the slide's own folder"
            )
        if member.flag_bits & ENCRYPTED or member.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            raise PolystainError(
                "unsupported_format", "the ZIP is encrypted or not packed with Deflate; make a plain ZIP"
            )


def find_slide(folder: Path) -> Path:
    """The one slide in a folder. Notes, previews and what archivers add are passed over."""
    found = list(islice(folder.rglob("*"), limits.MAX_FILES + 1))
    files = [path for path in sorted(found) if path.is_file() and not is_litter(path.relative_to(folder))]
    limits.check_files(len(found), sum(path.stat().st_size for path in files))
    if (folder / "Slidedat.ini").exists() and (beside := folder.with_name(f"{folder.name}.mrxs")).exists():
        return beside
    groups = {path.parent for path in files if path.name in ZARR_HEADERS}
    kinds = {group: "zarr" for group in groups if groups.isdisjoint(group.parents)}
    loose = [path for path in files if path.suffix != ".dat" and groups.isdisjoint(path.parents)]
    kinds |= {path: kind for path in loose if (kind := sniff(path)) not in (None, "zip")}
    indexes = [path for path in kinds if path.suffix.lower() in (".mrxs", ".vms", ".vmu")]
    slides = indexes or [path for path, kind in kinds.items() if kind not in PICTURES] or list(kinds)
    if not slides:
        raise PolystainError(
            "unsupported_format",
            "the folder or ZIP holds no slide; for MIRAX, it needs the .mrxs file as well as its folder",
        )
    if len(slides) > 1 and not (all(kinds[path] == "dicom" for path in slides) and _one_series(slides)):
        raise PolystainError(
            "unsupported_format", "the folder or ZIP holds more than one slide; send each on its own"
        )
    return slides[0]


def _one_series(paths: list[Path]) -> bool:
    if len(paths) > MAX_SERIES_FILES or len({path.parent for path in paths}) > 1:
        return False
    return len(set(map(dicom_series, paths))) == 1


def dicom_series(path: Path) -> str | None:
    try:
        with openslide.OpenSlide(path) as handle:
            return handle.properties.get("dicom.SeriesInstanceUID")
    except openslide.OpenSlideError as error:
        raise vendor_refusal(error, "a file of the DICOM series is damaged") from None


def check_index(index: Path) -> None:
    """MIRAX and Hamamatsu list their data files in a text file, which must not lead out of its folder."""
    with index.open("rb") as file:
        if re.search(rb"[=/\s]\.\./", file.read(1 << 24)):
            raise PolystainError("unsupported_format", "the slide's index names a file outside its folder")
