"""Small slides of every kind, built from the demo slide's pixels."""

import struct
import zipfile
import zlib
from functools import cache

import cv2
import imagecodecs
import numpy as np
import pydicom
import tifffile
from PIL import Image

from polystain.geometry import Size
from polystain.outputs.layers import Layer
from polystain.outputs.parts import PartWriter
from polystain.outputs.pyramid import write_layer
from polystain.slides.open import open_slide
from polystain.slides.view import View
from tests.data import DEMO_SLIDE

GLASS = (244, 243, 243)
WAVE_UM = 40


@cache
def _skin():
    return cv2.resize(tifffile.imread(DEMO_SLIDE), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def skin():
    """The whole demo slide at 1 µm/px."""
    return _skin().copy()


def tissue(width=300, height=260):
    """H&E at 1 µm/px, nearly all tissue."""
    crop = _skin()[850:1250, 430:680]
    return np.pad(crop, ((0, height), (0, width), (0, 0)), mode="symmetric")[:height, :width].copy()


def glass(width=512, height=512, colour=GLASS):
    noise = np.random.default_rng(0).normal(0, 1.5, (height, width, 1))
    return np.clip(noise + colour, 0, 255).astype(np.uint8)


def waves(width, height, mpp_x, mpp_y, left_um=0.0, top_um=0.0):
    """Red tells the place across and green the place down: 1 µm is up to 16 grey levels."""
    x, y = left_um + (np.arange(width) + 0.5) * mpp_x, top_um + (np.arange(height)[:, None] + 0.5) * mpp_y
    red, green = (128 + 100 * np.sin(2 * np.pi * each / WAVE_UM) for each in (x, y))
    return np.rint(np.dstack(np.broadcast_arrays(red, green, 128))).astype(np.uint8)


def read_all(path, mpp=None, at=1.0):
    with open_slide(path, mpp) as slide:
        view = View(slide, at)
        return view.read(view.size.region)


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b)


def reduced(rgb, factor):
    """As scanners reduce: the last odd pixels are dropped."""
    height, width = rgb.shape[0] // factor, rgb.shape[1] // factor
    return cv2.resize(rgb[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)


def picture(path, rgb, format="PNG", mode=None, **options):
    image = Image.fromarray(rgb)
    (image.convert(mode, palette=Image.Palette.ADAPTIVE) if mode else image).save(path, format, **options)
    return path


def tiff(path, samples, mpp=1.0, mpp_y=None, factors=(), **options):
    """Tiled, unless `tile=None`; with a page for each of `factors`."""
    options = {"tile": (64, 64), "photometric": "rgb", "metadata": None} | options
    if mpp:
        options |= {"resolution": (1e4 / mpp, 1e4 / (mpp_y or mpp)), "resolutionunit": "centimeter"}
    with tifffile.TiffWriter(path) as writer:
        writer.write(samples, **options)
        for factor in factors:
            writer.write(reduced(samples, factor), subfiletype=1, **options)
    return path


def svs(path, rgb, mpp=1.0, factors=(), **options):
    options = {"tile": (64, 64), "compression": "jpeg", "compressionargs": {"level": 98}} | options
    options |= {"photometric": "rgb", "metadata": None, "subsampling": (1, 1)}
    text = f"Aperio Image Library v12\r\n{rgb.shape[1]}x{rgb.shape[0]}|MPP = {mpp}|Filename = Jane Roe"
    with tifffile.TiffWriter(path) as writer:
        writer.write(rgb, description=text, **options)
        writer.write(rgb[::8, ::8] // 2, description=text, metadata=None)  # the thumbnail
        for factor in factors:
            writer.write(reduced(rgb, factor), description=text, **options)
    return path


def qupath_ome_tiff(path, rgb, mpp=1.0, unit="µm"):
    """The directory says RGB, but each tile is a JFIF stream of YCbCr."""
    height, width, _ = rgb.shape
    padded = np.pad(rgb, ((0, 128), (0, 128), (0, 0)), mode="edge")
    tiles = (
        imagecodecs.jpeg8_encode(padded[y : y + 128, x : x + 128].copy(), 98, subsampling="444")
        for y in range(0, height, 128)
        for x in range(0, width, 128)
    )
    sizes = {f"PhysicalSize{axis}{end}": v for axis in "XY" for end, v in (("", mpp), ("Unit", unit))}
    options = {"tile": (128, 128), "compression": "jpeg", "photometric": "rgb", "subsampling": (1, 1)}
    tifffile.imwrite(path, tiles, shape=rgb.shape, dtype="u1", ome=True, metadata=sizes, **options)
    return retag(path, PhotometricInterpretation=2)


def retag(path, page=0, **values):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in values.items():
            file.pages[page].tags[name].overwrite(value)
    return path


def tile_spans(path, page=0):
    with tifffile.TiffFile(path) as file:
        return list(zip(file.pages[page].dataoffsets, file.pages[page].databytecounts, strict=True))


def drop_tiles(path, indices, page=0):
    counts = [0 if i in indices else count for i, (_, count) in enumerate(tile_spans(path, page))]
    return retag(path, page, TileByteCounts=counts)


def zero(path, offset, count=16):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(count))
    return path


def damage_tiles(path, indices=None):
    for index, (offset, _) in enumerate(tile_spans(path)):
        if indices is None or index in indices:
            zero(path, offset)
    return path


def holding(path, data):
    path.write_bytes(data)
    return path


def cut_off(path, share=0.7):
    data = path.read_bytes()
    return holding(path, data[: int(len(data) * share)])


def huge_png(path, side=60_000):
    data = bytearray(picture(path, tissue(8, 8)).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return holding(path, data)


def mirax(folder, rgb, corner=(5, 9), missing=(), kind="BRIGHTFIELD", side=128):
    """A slide of 16 × 16 camera fields, of which `rgb` covers some from the field `corner` on."""
    data_folder = folder / "scan"
    data_folder.mkdir(parents=True)
    data, entries = b"", []
    for row in range(rgb.shape[0] // side):
        for column in range(rgb.shape[1] // side):
            if (column, row) not in missing:
                field = rgb[row * side : (row + 1) * side, column * side : (column + 1) * side]
                stream = imagecodecs.jpeg8_encode(field.copy(), 98, subsampling="444")
                entries += [(corner[1] + row) * 16 + corner[0] + column, len(data), len(stream), 0]
                data += stream
    (data_folder / "Data0000.dat").write_bytes(data)
    head = b"01.02" + b"0" * 32
    at = len(head)
    # Pointers: to the table of levels (twice), to the level's list, to that list's only page.
    numbers = [at + 8, at + 8, at + 12, 0, at + 20, len(entries) // 4, 0, *entries]
    (data_folder / "Index.dat").write_bytes(head + struct.pack(f"<{len(numbers)}i", *numbers))
    settings = f"""[GENERAL] SLIDE_ID={"0" * 32} SLIDE_TYPE=SLIDE_TYPE_{kind} IMAGENUMBER_X=16 IMAGENUMBER_Y=16
        OBJECTIVE_MAGNIFICATION=10 [DATAFILE] FILE_COUNT=1 FILE_0=Data0000.dat
        [HIERARCHICAL] INDEXFILE=Index.dat HIER_COUNT=1 HIER_0_NAME=Slide~zoom~level HIER_0_COUNT=1
        HIER_0_VAL_0_SECTION=LEVEL NONHIER_COUNT=1 NONHIER_0_NAME=None NONHIER_0_COUNT=1
        [LEVEL] OVERLAP_X=0 OVERLAP_Y=0 MICROMETER_PER_PIXEL_X=1 MICROMETER_PER_PIXEL_Y=1 IMAGE_FORMAT=JPEG
        IMAGE_FILL_COLOR_BGR=0 DIGITIZER_WIDTH={side} DIGITIZER_HEIGHT={side} IMAGE_CONCAT_FACTOR=0"""
    (data_folder / "Slidedat.ini").write_text("\n".join(settings.split()).replace("~", " "))
    return picture(folder / "scan.mrxs", rgb[::4, ::4].copy(), "JPEG")


def dicom(folder, rgb, mpp=1.0, name="series"):
    """Its files, finest first."""
    folder.mkdir(exist_ok=True)
    layer = Layer(name=name, size=Size(*rgb.shape[1::-1]), mpp=mpp, background=GLASS, lossless=False)
    part = folder / "part"
    with PartWriter(part) as writer:
        writer.add(layer, layer.size.region, rgb)
    paths = write_layer(layer, [part], folder, "dicom", {})
    part.unlink()
    return paths


def archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return path


def zipped(path, folder, separator="/"):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return archive(path, {separator.join(f.relative_to(folder.parent).parts): f.read_bytes() for f in files})


def zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("slide.tif", bytes(1 << 20))
        file.getinfo("slide.tif").file_size = 3 << 30
    return path


def ome(path, *images, names=None, mpp=1.0):
    """Each image is its samples and their axes. Those that are tiled get a second level."""
    with tifffile.TiffWriter(path, ome=True) as file:
        for index, (pixels, axes, *more) in enumerate(images):
            facts = {"axes": axes, "PhysicalSizeX": mpp, "PhysicalSizeY": mpp} | (more[0] if more else {})
            facts |= {"Name": names[index]} if names else {}
            rgb = axes.endswith("S")
            options = {"photometric": "rgb" if rgb else "minisblack", "tile": (64, 64), "compression": "zlib"}
            file.write(pixels, metadata={k: v for k, v in facts.items() if v}, subifds=1, **options)
            file.write(pixels[..., ::2, ::2, :] if rgb else pixels[..., ::2, ::2], subfiletype=1, **options)
    return path


def ome_zarr(folder, *scenes, version=2, mpp=1.0):
    """As bioformats2raw writes it, if there are several scenes. Each is (planes, height, width, 3)."""
    import zarr

    root = zarr.open_group(folder, mode="w", zarr_format=version)
    for number, planes in enumerate(scenes):
        group = root.create_group(str(number)) if len(scenes) > 1 else root
        for level in (0, 1):
            pixels = np.moveaxis(planes, -1, 0)[None, :, :, :: 2**level, :: 2**level]
            group.create_array(str(level), data=pixels, chunks=(1, 1, 1, 100, 100))
        image = {
            "axes": [{"name": name} | ({"unit": "micrometer"} if name in "yx" else {}) for name in "tczyx"],
            "datasets": [
                {
                    "path": str(level),
                    "coordinateTransformations": [
                        {"type": "scale", "scale": [1, 1, 1, *[mpp * 2**level] * 2]}
                    ],
                }
                for level in (0, 1)
            ],
        }
        group.attrs.update({"multiscales": [image]} if version == 2 else {"ome": {"multiscales": [image]}})
    return folder


def changed_dicom(folder, rgb, syntax=None, **attributes):
    for path in dicom(folder, rgb):
        dataset = pydicom.dcmread(path)
        for keyword, value in attributes.items():
            setattr(dataset, keyword, value)
        dataset.file_meta.TransferSyntaxUID = syntax or dataset.file_meta.TransferSyntaxUID
        dataset.save_as(path)
    return folder
