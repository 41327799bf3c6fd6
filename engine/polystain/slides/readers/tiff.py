"""Aperio, OME-TIFF and generic TIFF, decoded tile by tile: several times faster than through OpenSlide."""

import math
import os
from itertools import takewhile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffPage

from polystain.geometry import Region, Size
from polystain.slides import limits
from polystain.slides.readers import tiff_header
from polystain.slides.readers.base import Level, Reader, SampleReader, UnreadableTileError, corrupt
from polystain.slides.readers.plain import PlainReader
from polystain.slides.readers.vendor import VendorReader
from polystain_models.errors import PolystainError

STREAMED = {COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ADOBE_DEFLATE}
STREAMED |= {COMPRESSION.DEFLATE}
"""Strips with these codecs may be one row or the whole image, so they are read as a stream."""
_MOST_LEVELS = 32
JPEG_END = b"\xff\xd9"


def open_page(path: Path, index: int) -> Reader:
    with tiff_header.parsed(path) as tiff:
        base = tiff.pages[index].aspage()
        # Its reductions follow it, up to the next image of its size.
        later = (
            page.aspage() for page in tiff.pages[index + 1 : index + 1 + _MOST_LEVELS] if not tiff.is_ome
        )
        others = list(takewhile(lambda page: page.shape != base.shape or page.is_reduced, later))
        pages = tiff_header.pyramid_pages(base, others)
        limits.check_backing(
            tiff_header.page_size(base), tiff_header.page_size(pages[-1][0]), tiff.filehandle.size
        )
        _check_samples(base)
        if base.is_svs and any(0 in page.databytecounts for page, _ in pages[1:]):
            # Some Aperio scanners leave holes in reduced levels, which OpenSlide fills from finer ones.
            return VendorReader(path, "aperio")
        for page, _ in pages:
            if page.is_tiled or page.compression != COMPRESSION.NONE:  # raw strips are read row by row
                limits.check_pixels(_tile_size(page), limits.MAX_TILE_PIXELS, "one tile or strip")
        streamed = (
            not base.is_tiled and base.compression in STREAMED and base.bitspersample in (1, 2, 4, 8, 16)
        )
        reader = PlainReader(path, "tiff", base.index) if streamed else TiffReader(path, pages)
        reader.format = "aperio" if base.is_svs else "ome-tiff" if tiff.is_ome else "tiff"
        reader.description = tiff.pages.first.description
        return reader


def _check_samples(page: TiffPage) -> None:
    if page.compression not in TIFF.DECOMPRESSORS:
        raise PolystainError(
            "unsupported_format",
            f"TIFF compression {int(page.compression)} cannot be read; export with JPEG, LZW or Deflate",
        )
    if _is_colour(page) and page.dtype not in (np.uint8, np.uint16):
        raise PolystainError(
            "unsupported_format", "the TIFF's samples are not 8- or 16-bit; export it as RGB"
        )


def _is_colour(page: TiffPage) -> bool:
    if page.photometric == PHOTOMETRIC.PALETTE:
        return page.colormap is not None and page.colormap.shape == (3, 1 << page.bitspersample)
    return page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and page.samplesperpixel >= 3


class TiffReader(SampleReader):
    def __init__(self, path: Path, pages: list[tuple[TiffPage, float]]) -> None:
        self._pages = [page for page, _ in pages]
        self.levels = tuple(
            Level(tiff_header.page_size(page), _tile_size(page), scale) for page, scale in pages
        )
        self.is_colour = _is_colour(first := self._pages[0])
        self.premultiplied = first.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,)
        for page in self._pages:
            if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(page.chunked):
                raise corrupt("the TIFF holds fewer tiles than its size declares")
            page.init_decode()
        self._file = path.open("rb")

    def read_samples(self, level: int, tile: Region) -> NDArray[Any]:
        page, grid = self._pages[level], self.levels[level]
        across = math.ceil(grid.size.width / grid.tile.width)
        down = math.ceil(grid.size.height / grid.tile.height)
        index = tile.y // grid.tile.height * across + tile.x // grid.tile.width
        if not page.databytecounts[index]:
            kind = np.dtype(page.dtype or np.uint8)
            return np.full((tile.height, tile.width, 3 if self.is_colour else 1), np.iinfo(kind).max, kind)
        if page.planarconfig == PLANARCONFIG.SEPARATE:
            planes = range(page.samplesperpixel)
            samples = np.dstack([self._decode(page, index + plane * across * down) for plane in planes])
        else:
            samples = self._decode(page, index)
        samples = samples[: tile.height, : tile.width]
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
            return np.asarray(page.colormap.T[samples[..., 0]])
        return samples[..., : 4 if page.extrasamples and page.extrasamples[0] else 3]

    def _decode(self, page: TiffPage, index: int) -> NDArray[Any]:
        data = os.pread(self._file.fileno(), page.databytecounts[index], page.dataoffsets[index])
        if page.compression == COMPRESSION.JPEG and data.rfind(JPEG_END) < 0:
            raise UnreadableTileError  # libjpeg would fill the rest with grey
        try:
            samples, _, _ = page.decode(data, index, jpegtables=page.jpegtables)
        except RuntimeError, ValueError:  # the bases of imagecodecs' and tifffile's errors
            raise UnreadableTileError from None
        if samples is None or samples.shape[3] != page.shaped[4]:
            raise UnreadableTileError
        if _still_ycbcr(page, data):
            return np.asarray(cv2.cvtColor(samples[0][..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB))
        return np.asarray(samples[0])

    def close(self) -> None:
        self._file.close()


def _tile_size(page: TiffPage) -> Size:
    return (
        Size(page.tilewidth, page.tilelength) if page.is_tiled else Size(page.imagewidth, page.rowsperstrip)
    )


def _still_ycbcr(page: TiffPage, data: bytes) -> bool:
    """Whether the codec leaves the conversion to RGB to its caller."""
    if page.compression == COMPRESSION.APERIO_JP2000_YCBC and page.parent.is_svs:
        # A bare JPEG 2000 stream names no colour space; the codec infers YCbCr only from subsampled chroma.
        second_component_step = data[46]
        return second_component_step == 1
    converts = page.compression in TIFF.IMAGE_COMPRESSIONS and page.planarconfig == PLANARCONFIG.CONTIG
    return page.photometric == PHOTOMETRIC.YCBCR and not converts
