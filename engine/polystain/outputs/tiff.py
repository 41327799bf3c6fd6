"""Pyramidal TIFF around tiles that are already encoded. It is BigTIFF only from 4 GB on, because QuPath gives any
BigTIFF to Bio-Formats, which sees one level of the `tiff` layout.

The directories are written here because no TIFF library lets many tiles share one stream, which is what
makes glass cost nothing. `tiff` chains one page per level, as OpenSlide expects; `ome-tiff` hangs the
reduced levels under the first page, as Bio-Formats expects.
"""

import struct
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from numpy.typing import ArrayLike
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, RESUNIT, TIFF, TiffFile

from polystain.outputs.atomic import atomic
from polystain.outputs.layers import TILE_PX, Layer
from polystain.outputs.tiles import TileTable, store_tiles
from polystain_models.errors import PolystainError

HEADER_BYTES = 16
CLASSIC_BYTES = 2**32
OME_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
ASCII, SHORT, LONG, RATIONAL = DATATYPE.ASCII, DATATYPE.SHORT, DATATYPE.LONG, DATATYPE.RATIONAL
STORED_AS = {
    ASCII: "u1",
    SHORT: "<u2",
    LONG: "<u4",
    RATIONAL: "<u4",
    DATATYPE.LONG8: "<u8",
    DATATYPE.IFD8: "<u8",
}

Tags = dict[str, tuple[DATATYPE, ArrayLike]]


def write_tiff(layer: Layer, part_files: Iterable[Path], path: Path, description: str, ome: bool) -> None:
    with atomic(path) as temporary:
        with temporary.open("wb") as file:
            file.seek(HEADER_BYTES)
            tables = store_tiles(layer, part_files, file)
            # The directories take 8 bytes for each tile, and a little more.
            big = file.tell() + sum(8 * table.offsets.size for table in tables) + 2**20 >= CLASSIC_BYTES
            # Coarsest first, so that each directory can name the ones that follow it.
            reduced: list[int] = []
            for level in range(layer.level_count - 1, 0, -1):
                following = reduced[0] if reduced and not ome else 0
                reduced.insert(
                    0, _write_directory(file, _tags(layer, level, tables[level], big), following, big)
                )
            tags = _tags(layer, 0, tables[0], big)
            tags["ImageDescription"] = _text(_ome_xml(layer, description) if ome else description)
            tags["Software"] = _text("Polystain")
            if ome and reduced:
                tags["SubIFDs"] = DATATYPE.IFD8 if big else LONG, reduced
            first = _write_directory(file, tags, reduced[0] if reduced and not ome else 0, big)
            file.seek(0)
            file.write(
                struct.pack("<2sHHHQ", b"II", 43, 8, 0, first)
                if big
                else struct.pack("<2sHI", b"II", 42, first)
            )
        _read_back(layer, temporary)


def _tags(layer: Layer, level: int, table: TileTable, big: bool) -> Tags:
    size, bands = layer.level_size(level), len(layer.background)
    # A rational's two halves have 32 bits each.
    px_per_cm = Fraction(1e4 / (layer.mpp * 2**level))
    px_per_cm = px_per_cm.limit_denominator(2**31 // (int(px_per_cm) + 1))
    colours: Tags = {
        "PhotometricInterpretation": (SHORT, PHOTOMETRIC.RGB if bands == 3 else PHOTOMETRIC.MINISBLACK)
    }
    if bands == 3 and not layer.lossless:
        colours = {
            "PhotometricInterpretation": (SHORT, PHOTOMETRIC.YCBCR),
            "YCbCrSubSampling": (SHORT, (2, 2)),
            "ReferenceBlackWhite": (RATIONAL, [(level, 1) for level in (0, 255, 128, 255, 128, 255)]),
        }
    return colours | {
        "NewSubfileType": (LONG, int(level > 0)),
        "ImageWidth": (LONG, size.width),
        "ImageLength": (LONG, size.height),
        "BitsPerSample": (SHORT, [8] * bands),
        "Compression": (SHORT, COMPRESSION.ADOBE_DEFLATE if layer.lossless else COMPRESSION.JPEG),
        "SamplesPerPixel": (SHORT, bands),
        "XResolution": (RATIONAL, px_per_cm.as_integer_ratio()),
        "YResolution": (RATIONAL, px_per_cm.as_integer_ratio()),
        "PlanarConfiguration": (SHORT, 1),
        "ResolutionUnit": (SHORT, RESUNIT.CENTIMETER),
        "TileWidth": (LONG, TILE_PX),
        "TileLength": (LONG, TILE_PX),
        "TileOffsets": (DATATYPE.LONG8 if big else LONG, table.offsets),
        "TileByteCounts": (LONG, table.lengths),
    }


def _text(text: str) -> tuple[DATATYPE, ArrayLike]:
    # UTF-8, as OME-TIFF asks: Bio-Formats does not read µ from a character reference.
    return ASCII, np.frombuffer(text.encode() + b"\0", np.uint8)


def _write_directory(file: BinaryIO, tags: Tags, following: int, big: bool) -> int:
    """Returns the directory's offset."""
    offset, room = ("Q", 8) if big else ("I", 4)
    entries = []
    for code, (kind, values) in sorted((int(TIFF.TAGS[name]), tag) for name, tag in tags.items()):
        array = np.asarray(values).astype(STORED_AS[kind])
        value = array.tobytes()
        if len(value) > room:
            value = struct.pack(f"<{offset}", _append(file, value))
        count = array.size // (2 if kind == RATIONAL else 1)
        entries.append(struct.pack(f"<HH{offset}{room}s", code, kind, count, value))
    length = struct.pack("<Q" if big else "<H", len(entries))
    return _append(file, length + b"".join(entries) + struct.pack(f"<{offset}", following))


def _append(file: BinaryIO, data: bytes) -> int:
    file.write(bytes(-file.tell() % 8))
    offset = file.tell()
    file.write(data)
    return offset


def _ome_xml(layer: Layer, description: str) -> str:
    bands = len(layer.background)
    return (
        '<?xml version="1.0" encoding="UTF-8"?>'
        f'<OME xmlns="{OME_NAMESPACE}" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" '
        f'xsi:schemaLocation="{OME_NAMESPACE} {OME_NAMESPACE}/ome.xsd" Creator="Polystain">'
        f'<Image ID="Image:0" Name={quoteattr(layer.name)}><Description>{escape(description)}</Description>'
        '<Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" BigEndian="false" Interleaved="true" '
        f'SizeX="{layer.size.width}" SizeY="{layer.size.height}" SizeC="{bands}" SizeZ="1" SizeT="1" '
        f'PhysicalSizeX="{layer.mpp}" PhysicalSizeXUnit="µm" '
        f'PhysicalSizeY="{layer.mpp}" PhysicalSizeYUnit="µm">'
        f'<Channel ID="Channel:0:0" SamplesPerPixel="{bands}"/><TiffData IFD="0" PlaneCount="1"/>'
        "</Pixels></Image></OME>"
    )


def _read_back(layer: Layer, path: Path) -> None:
    with TiffFile(path) as tiff:
        pages = [page.aspage() for page in (*tiff.pages, *(tiff.pages.first.pages or ()))]
        sizes = [(page.imagewidth, page.imagelength) for page in pages]
        pages[-1].asarray()
    expected = map(layer.level_size, range(layer.level_count))
    if sizes != [(size.width, size.height) for size in expected]:
        raise PolystainError("internal", "a result did not read back as it was written; check the disk")
