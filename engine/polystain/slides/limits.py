"""What a slide may be. Each limit lies above what scanners produce; docs/formats.md lists them."""

from polystain.geometry import Size
from polystain_models.errors import PolystainError

MIN_MPP = 0.05
MAX_MPP = 2.5
NONSENSE_MPP = 40.0
"""From here on a file's value is a printing default (600 dpi is 42 µm/px), not a measurement."""

MAX_BYTES = 64 << 30
MAX_FILES = 200_000
"""OME-Zarr has a file for each tile of each colour."""
MAX_SCENES = 256
MAX_ZIP_RATIO = 200
ZIP_ALLOWANCE_BYTES = 256 << 20
"""An archive may inflate to this size whatever its ratio."""

MAX_PIXELS = 200 * 10**9
"""A whole 26 × 76 mm slide at 0.1 µm/px."""
MAX_SIDE_PX = 2_000_000
MAX_UNREDUCED_PIXELS = 20 * 10**9
"""Of the coarsest level, all of which is decoded to find the tissue."""
MAX_UNTILED_PIXELS = 2 * 10**9
MAX_TILE_PIXELS = 64 << 20
MAX_PIXELS_PER_BYTE = 50_000
"""Even an empty tile of 512 px takes 8 bytes of a TIFF's tables, which is 33,000 px a byte."""
MAX_DECODED_PER_BYTE, DECODED_ALLOWANCE = 1000, 256 * 10**6
"""For the coarsest level, all of which is decoded. Deflate gets no more than 344 px of RGB out of a byte."""


def check_pixels(size: Size, limit: int, what: str) -> None:
    if size.width * size.height > limit or max(size.width, size.height) > MAX_SIDE_PX:
        raise PolystainError(
            "slide_too_large",
            f"{what} declares {size.width} × {size.height} px, and the limit is {limit:,} px in all "
            f"and {MAX_SIDE_PX:,} a side; export a smaller area as a pyramidal TIFF",
        )


def check_backing(size: Size, coarsest: Size, file_bytes: int) -> None:
    decoded = max(file_bytes * MAX_DECODED_PER_BYTE, DECODED_ALLOWANCE)
    if (
        size.width * size.height > file_bytes * MAX_PIXELS_PER_BYTE
        or coarsest.width * coarsest.height > decoded
    ):
        raise PolystainError(
            "slide_too_large",
            f"a file of {file_bytes:,} bytes declares {size.width} × {size.height} px; "
            "export the slide again, with a pyramid",
        )


def check_files(count: int, total_bytes: int) -> None:
    if count > MAX_FILES or total_bytes > MAX_BYTES:
        raise PolystainError(
            "slide_too_large",
            f"a slide may have {MAX_FILES:,} files and {MAX_BYTES >> 30} GiB; send one slide at a time",
        )
