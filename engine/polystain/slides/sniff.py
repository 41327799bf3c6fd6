"""What a file is, by its content. Readers misread each other's files silently, so none is tried on chance."""

from pathlib import Path

import openslide

PICTURES = ("png", "jpeg")
SIGNATURES = {
    b"PK\x03\x04": "zip",
    b"\x89PNG\r\n\x1a\n": "png",
    b"\xff\xd8\xff": "jpeg",
    b"II*\0": "tiff",
    b"MM\0*": "tiff",
    b"II+\0": "tiff",
    b"MM\0+": "tiff",
}
ZARR_HEADERS = (".zgroup", ".zattrs", "zarr.json")
READ_AS_TIFF = ("aperio", "generic-tiff")


def sniff(path: Path) -> str | None:
    """`zip`, `png`, `jpeg`, `tiff` or OpenSlide's name for a vendor; for a folder, `zarr`."""
    if path.is_dir():
        return "zarr" if any((path / name).exists() for name in ZARR_HEADERS) else None
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor and vendor not in READ_AS_TIFF:
        return vendor
    start = read_start(path)
    return next((kind for signature, kind in SIGNATURES.items() if start.startswith(signature)), None)


def read_start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)
