"""Opening a slide: a file, a folder, a ZIP or an array."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from polystain.slides import folders, limits
from polystain.slides.readers.base import Reader, corrupt
from polystain.slides.readers.memory import MemoryReader
from polystain.slides.readers.plain import PlainReader
from polystain.slides.readers.tiff import open_tiff
from polystain.slides.readers.vendor import VendorReader
from polystain.slides.slide import Slide
from polystain.slides.sniff import PICTURES, read_start, sniff
from polystain_models.errors import PolystainError

MIRAX_PREVIEW_MARK = b"Intel(R) JPEG Library, version 1,5,4,36"
LONE_MIRAX = (
    "a .mrxs file is only a preview: the slide is in the folder of the same name, with Slidedat.ini, "
    "which is missing; keep the two side by side, or send a ZIP of both"
)


def open_slide(path: Path, mpp: float | None = None) -> Slide:
    """`mpp` overrides the file's. Opening succeeds with neither; `Slide.require_mpp` does not."""
    with ExitStack() as resources:
        reader = open_reader(Path(path), resources)
        if not reader.is_colour:
            raise PolystainError(
                "not_brightfield",
                "the image is grey or has separate channels; send a brightfield scan of H&E as RGB",
            )
        # An upload has lost its extension. Its refusal for want of µm/px would mislead.
        if reader.format == "jpeg" and mpp is None and _is_mirax_preview(Path(path)):
            raise PolystainError("unsupported_format", LONE_MIRAX)
        return Slide(reader, mpp, resources)


def array_slide(rgb: NDArray[np.uint8], mpp: float | None) -> Slide:
    return Slide(MemoryReader(rgb), mpp)


def open_reader(path: Path, resources: ExitStack) -> Reader:
    """The reader for what `path` holds. It and its temporary files last as long as `resources`."""
    try:
        path, kind = _slide_file(path, resources)
    except (FileNotFoundError, PermissionError) as error:
        raise PolystainError("not_found", f"the slide cannot be read: {error.strerror}") from None
    reader: Reader
    if kind == "tiff":
        reader = open_tiff(path)
    elif kind in PICTURES:
        reader = PlainReader(path, kind)
    else:
        reader = VendorReader(path, kind)
    resources.callback(reader.close)
    limits.check_pixels(reader.levels[0].size, limits.MAX_PIXELS, "the slide")
    limits.check_pixels(reader.levels[-1].size, limits.MAX_UNREDUCED_PIXELS, "the slide's coarsest level")
    return reader


def _slide_file(path: Path, resources: ExitStack) -> tuple[Path, str]:
    """The file to give a reader, and its kind."""
    if path.is_dir():
        path = folders.find_slide(path.absolute())
    elif (kind := sniff(path)) == "zip":
        folder = _scratch(resources)
        folders.unpack(path, folder)
        path = folders.find_slide(folder)
    elif kind in ("dicom", "hamamatsu") and not path.suffix:
        # OpenSlide looks for the rest of these slides beside them, where other people's uploads lie.
        alone = _scratch(resources) / "slide"
        alone.symlink_to(path.absolute())
        path = alone
    limits.check_files(1, path.stat().st_size)

    kind = sniff(path)
    if kind == "mirax":
        folders.check_index(path.with_suffix("") / "Slidedat.ini")
    elif path.suffix.lower() == ".mrxs":
        raise PolystainError("unsupported_format", LONE_MIRAX)
    elif path.suffix.lower() == ".vsi":
        raise PolystainError(
            "unsupported_format", "a .vsi file holds only overviews; export the slide as OME-TIFF or DICOM"
        )
    elif kind == "hamamatsu" and not read_start(path).startswith(b"II"):
        folders.check_index(path)
    elif kind is None:
        if not read_start(path):
            raise corrupt("the file is empty")
        raise PolystainError(
            "unsupported_format",
            "this is not a whole-slide image, TIFF, PNG or JPEG; export it as pyramidal TIFF or OME-TIFF",
        )
    return path, kind


def _scratch(resources: ExitStack) -> Path:
    return Path(resources.enter_context(TemporaryDirectory(prefix="polystain-")))


def _is_mirax_preview(path: Path) -> bool:
    return path.is_file() and MIRAX_PREVIEW_MARK in read_start(path)
