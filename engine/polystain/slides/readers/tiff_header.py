"""What a TIFF's directories say: which pages are the pyramid, and how large a pixel is."""

import logging
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def parsed(path: Path) -> Iterator[TiffFile]:
    # tifffile's complaints quote the file's name and header, and what matters in them is raised here.
    logging.getLogger("tifffile").disabled = True
    with path.open("rb") as file:
        try:
            yield TiffFile(file)
        except (PolystainError, MemoryError):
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


def pyramid_pages(tiff: TiffFile) -> list[tuple[TiffPage, float]]:
    """The largest image and its reductions, each with its scale. Labels and thumbnails are left out."""
    pages = whole_pages(tiff)
    base = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    full = page_size(base)
    if full.region.empty:
        raise corrupt("the TIFF declares no size")
    if base.subifds:
        reductions = [page.aspage() for page in base.pages or ()]
        if len(reductions) < len(base.subifds):
            raise corrupt("the TIFF is cut off")
    elif tiff.is_ome:
        reductions = []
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


def spacing(tiff: TiffFile, base: TiffPage) -> Spacing | None:
    """From the most specific place that states it."""
    if base.is_svs and (stated := re.search(r"\|\s*MPP\s*=\s*(\d+(?:[.,]\d+)?)", base.description)):
        mpp = float(stated[1].replace(",", "."))
        return Spacing(mpp, mpp, "vendor")
    if tiff.ome_metadata and (found := _ome_spacing(tiff.ome_metadata, page_size(base))):
        return found
    imagej_unit = (tiff.imagej_metadata or {}).get("unit", "")
    microns = MICRONS_IN.get(imagej_unit) or RESOLUTION_MICRONS.get(RESUNIT(base.resolutionunit))
    across, down = base.resolution
    if microns and across and down:
        return Spacing(microns / across, microns / down, "resolution-tag")
    return None


def _ome_spacing(xml: str, size: Size) -> Spacing | None:
    for pixels in ElementTree.fromstring(xml).iterfind("{*}Image/{*}Pixels"):
        if (pixels.get("SizeX"), pixels.get("SizeY")) == (str(size.width), str(size.height)):
            across, down = (
                float(pixels.get(f"PhysicalSize{axis}", 0))
                * MICRONS_IN.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
                for axis in "XY"
            )
            return Spacing(across, down, "ome-xml") if across and down else None
    return None
