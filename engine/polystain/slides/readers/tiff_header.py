"""What a TIFF's directories say: which pages are the pyramid, and how large a pixel is."""

import logging
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from xml.etree import ElementTree

from tifffile import RESUNIT, TIFF, TiffFile, TiffPage

from polystain.geometry import Size
from polystain.slides import limits
from polystain.slides.readers.base import Spacing, corrupt, whole_scale
from polystain_models.errors import PolystainError

MAX_PAGES = 10_000
MICRONS_IN = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "microns": 1.0, "\\u00B5m": 1.0}
MICRONS_IN |= {"mm": 1e3, "cm": 1e4, "m": 1e6}
RESOLUTION_MICRONS = {RESUNIT.INCH: 25_400.0, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3}
RESOLUTION_MICRONS |= {RESUNIT.MICROMETER: 1.0}


_parsing = ContextVar("parsing", default=False)


def _is_callers(_record: logging.LogRecord) -> bool:
    return not _parsing.get()


@contextmanager
def _quietly() -> Iterator[None]:
    """tifffile's complaints quote the file's name and header, and what matters in them is raised here. Its other
    users in this process still hear from it."""
    logging.getLogger("tifffile").addFilter(_is_callers)
    token = _parsing.set(True)
    try:
        yield
    finally:
        _parsing.reset(token)


@contextmanager
def parsed(path: Path) -> Iterator[TiffFile]:
    with path.open("rb") as file, _quietly():
        try:
            yield TiffFile(file)
        except PolystainError, MemoryError:
            raise
        except Exception:  # tifffile meets a damaged directory with errors of any type
            raise corrupt("the TIFF is cut off or its directories are damaged") from None


def page_size(page: TiffPage) -> Size:
    return Size(page.imagewidth, page.imagelength)


def whole_pages(tiff: TiffFile) -> list[TiffPage]:
    """The top-level pages, unless the file is cut off: tifffile only logs that, and skips the rest."""
    pages = [page.aspage() for page, _ in zip(tiff.pages, range(MAX_PAGES), strict=False)]
    if not pages:
        raise corrupt("the TIFF is cut off")
    for page in pages:
        _check_extent(page)
    return pages


def pyramid_pages(base: TiffPage, pages: Sequence[TiffPage]) -> list[tuple[TiffPage, float]]:
    """An image and its reductions, each with its scale. `pages` are those that may be among them."""
    full = page_size(base)
    if full.region.empty:
        raise corrupt("the TIFF declares no size")
    if base.subifds:
        reductions = [page.aspage() for page in base.pages or ()]
        if len(reductions) < len(base.subifds):
            raise corrupt("the TIFF is cut off")
    else:
        reductions = [page for page in pages if page.is_tiled and (page.is_reduced or base.is_svs)]

    levels = [(base, 1.0)]
    for page in sorted(reductions, key=lambda page: -page.imagewidth):
        _check_extent(page)
        size = page_size(page)
        scale = whole_scale(full, size) or max(full.width, full.height) / max(size.width, size.height)
        same_area = max(abs(full.width / scale - size.width), abs(full.height / scale - size.height)) <= 2
        if same_area and scale > levels[-1][1] and page.samplesperpixel == base.samplesperpixel:
            levels.append((page, scale))
    return levels


def _check_extent(page: TiffPage) -> None:
    """Everything that the page's directory points to lies in the file: tags, tiles and the next directory."""
    limits.check_pixels(page_size(page), limits.MAX_PIXELS, "the TIFF")
    file, layout = page.parent.filehandle, page.parent.tiff
    file.seek(page.offset)
    (tag_count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    spans = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    for _, kind, count, value in struct.iter_unpack(
        layout.tagheaderformat, file.read(tag_count * layout.tagsize)
    ):
        if (length := count * struct.calcsize("<" + TIFF.DATA_FORMATS.get(kind, ""))) > len(value):
            spans.append((struct.unpack(layout.offsetformat, value)[0], length))
    spans.append((struct.unpack(layout.offsetformat, file.read(layout.offsetsize))[0], layout.tagnosize))
    if any(length and start + length > file.size for start, length in spans):
        raise corrupt("the TIFF is cut off")


def spacing(tiff: TiffFile, base: TiffPage, pixels: ElementTree.Element | None) -> Spacing | None:
    """From the most specific place that states it. `pixels` is the image's element of the OME-XML."""
    if base.is_svs and (stated := re.search(r"\|\s*MPP\s*=\s*(\d+(?:[.,]\d+)?)", base.description)):
        mpp = float(stated[1].replace(",", "."))
        return Spacing(mpp, mpp, "vendor")
    if pixels is not None and (found := _ome_spacing(pixels)):
        return found
    imagej_unit = (tiff.imagej_metadata or {}).get("unit", "")
    microns = MICRONS_IN.get(imagej_unit) or RESOLUTION_MICRONS.get(RESUNIT(base.resolutionunit))
    across, down = base.resolution
    if microns and across and down:
        return Spacing(microns / across, microns / down, "resolution-tag")
    return None


def _ome_spacing(pixels: ElementTree.Element) -> Spacing | None:
    across, down = (
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * MICRONS_IN.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    return Spacing(across, down, "ome-xml") if across and down else None
