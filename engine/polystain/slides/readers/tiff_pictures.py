"""Which of a TIFF's pages are which picture, focal plane and channel."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile, TiffPage, TiffPageSeries

from polystain.slides.readers import tiff_header
from polystain.slides.readers.base import Reader, Spacing
from polystain.slides.readers.scenes import Picture, is_reduction
from polystain.slides.readers.tiff import open_page
from polystain_models.errors import PolystainError

_PRIMARIES = {0xFF0000: "red", 0x00FF00: "green", 0x0000FF: "blue"}


def tiff_pictures(path: Path) -> list[Picture]:
    with tiff_header.parsed(path) as tiff:
        pages = tiff_header.whole_pages(tiff)
        if tiff.is_ome or tiff.is_imagej or tiff.is_qpi or (tiff.is_shaped and len(tiff.series[0].axes) > 3):
            images = ElementTree.fromstring(tiff.ome_metadata or "<none/>").findall("{*}Image")
            described = images if len(images) == len(tiff.series) else [None] * len(tiff.series)
            return [
                each
                for pair in zip(tiff.series, described, strict=True)
                for each in _of_series(path, tiff, *pair)
            ]
        largest = max(pages, key=lambda page: page.imagewidth * page.imagelength)
        if (
            largest.is_svs
        ):  # its other pages are reductions, a thumbnail, a label and an overview; or focal planes
            planes = [page.index for page in pages if page.shape == largest.shape and page.is_tiled] or [
                largest.index
            ]
            return [
                _picture(path, largest, np.array(planes)[:, None], tiff_header.spacing(tiff, largest, None))
            ]
        full = tiff_header.page_size(largest)
        return [
            _picture(
                path,
                page,
                np.array([[page.index]]),
                tiff_header.spacing(tiff, page, None),
                page.description[:80],
            )
            for page in pages
            if page is largest or not (page.is_reduced or is_reduction(full, tiff_header.page_size(page)))
        ]


def _of_series(
    path: Path, tiff: TiffFile, series: TiffPageSeries, image: ElementTree.Element | None
) -> Iterator[Picture]:
    """A picture for each point in time, or of whatever else the series has beside planes and channels."""
    first = series.keyframe
    sides = dict(zip(series.axes[: -len(first.shape)], series.shape, strict=False))
    pages = [page.index for page in series.pages if page is not None and page.parent is tiff]
    if len(pages) != np.prod(list(sides.values())):
        raise PolystainError(
            "unsupported_format",
            "the TIFF lacks some of its planes, which may be in other files; export it as one OME-TIFF",
        )
    pixels = None if image is None else image.find("{*}Pixels")
    spacing = tiff_header.spacing(tiff, first, pixels)
    names = [_channel_name(each) for each in pixels.findall("{*}Channel")] if pixels is not None else []
    if tiff.is_qpi:
        headers = (ElementTree.fromstring(tiff.pages[i].aspage().description) for i in pages)
        names = [f"{each.findtext('Biomarker', '')} {each.findtext('Name', '')}".strip() for each in headers]
    indexes = np.reshape(pages, [*sides.values(), 1, 1])
    axes = [list(sides).index(axis) if axis in sides else spare for axis, spare in (("Z", -2), ("C", -1))]
    indexes = np.moveaxis(indexes, axes, [-2, -1])
    for place in itertools.product(*map(range, indexes.shape[:-2])):
        yield _picture(path, first, indexes[place], spacing, series.name, names)


def _channel_name(channel: ElementTree.Element) -> str:
    """Its own with its dye's, or that of its colour."""
    given = dict.fromkeys(filter(None, (channel.get("Name"), channel.get("Fluor"))))
    return " ".join(given) or _PRIMARIES.get(int(channel.get("Color", -1)) >> 8 & 0xFFFFFF, "")


def _picture(
    path: Path,
    first: TiffPage,
    pages: np.ndarray,
    spacing: Spacing | None,
    name: str = "",
    channels: list[str] | None = None,
) -> Picture:
    """`pages` are by plane and channel."""
    planes, count = pages.shape
    names = channels if channels and len(channels) == count else [""] * count
    return Picture(
        tiff_header.page_size(first), spacing, partial(_open, path, pages, spacing), name, planes, names
    )


def _open(path: Path, pages: np.ndarray, spacing: Spacing | None, plane: int, channel: int) -> Reader:
    reader = open_page(path, int(pages[plane, channel]))
    reader.spacing = spacing
    return reader
