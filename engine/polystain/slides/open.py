"""Opening a slide: a file, a folder, a ZIP or an array."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polystain.slides import folders, limits
from polystain.slides.fingerprint import fingerprint
from polystain.slides.info import choose_scene
from polystain.slides.readers.base import Reader, corrupt
from polystain.slides.readers.channels import MarkerReader
from polystain.slides.readers.memory import MemoryReader
from polystain.slides.readers.plain import PlainReader
from polystain.slides.readers.scenes import scenes_among
from polystain.slides.readers.tiff_pictures import tiff_pictures
from polystain.slides.readers.vendor import VendorReader
from polystain.slides.readers.zarr import zarr_pictures
from polystain.slides.slide import Slide
from polystain.slides.sniff import PICTURES, read_start, sniff
from polystain_models.errors import PolystainError

MIRAX_PREVIEW_MARK = b"Intel(R) JPEG Library, version 1,5,4,36"
LONE_MIRAX = (
    "a .mrxs file is only a preview: the slide is in the folder of the same name, with Slidedat.ini, "
    "which is missing; keep the two side by side, or send a ZIP of both"
)


def open_slide(path: Path, mpp: float | None = None, scene: int | None = None) -> Slide:
    """`mpp` overrides the file's. Opening succeeds with neither; `Slide.require_mpp` does not."""
    slide = open_image(Path(path), mpp, scene)
    with ExitStack() as refusing:
        refusing.enter_context(slide)
        if not slide.reader.is_colour:
            raise PolystainError(
                "not_brightfield",
                "the image is grey, or its channels are not red, green and blue; send a brightfield scan of H&E",
            )
        # An upload has lost its extension. Its refusal for want of µm/px would mislead.
        if slide.info.format == "jpeg" and mpp is None and _is_mirax_preview(Path(path)):
            raise PolystainError("unsupported_format", LONE_MIRAX)
        refusing.pop_all()
    return slide


def array_slide(rgb: NDArray[np.uint8], mpp: float | None) -> Slide:
    return Slide(MemoryReader(rgb), mpp)


def open_image(path: Path, mpp: float | None = None, scene: int | None = None, channel: str = "") -> Slide:
    """Like `open_slide`, for an image of any colours. With a `channel`, its reader is a `MarkerReader`."""
    with ExitStack() as resources:
        try:
            given, file, kind = _slide_file(path, resources)
            facts: dict[str, Any] = {"fingerprint": fingerprint(given)}
        except (FileNotFoundError, PermissionError) as error:
            raise PolystainError("not_found", f"the slide cannot be read: {error.strerror}") from None
        reader: Reader
        if kind in ("tiff", "zarr"):
            pictures = scenes_among(tiff_pictures(file) if kind == "tiff" else zarr_pictures(file))
            if len(pictures) > limits.MAX_SCENES:
                raise PolystainError(
                    "slide_too_large", f"the file holds over {limits.MAX_SCENES} scenes; export one"
                )
            scenes = tuple(each.scene for each in pictures)
            index = choose_scene(scenes, scene)
            reader = MarkerReader(pictures[index], channel) if channel else pictures[index].reader()
            facts |= {"scene": index + 1, "scenes": scenes} if len(scenes) > 1 else {}
        elif channel:
            raise PolystainError(
                "unsupported_format", "fluorescence is read from OME-TIFF, QPTIFF or OME-Zarr; export it so"
            )
        else:
            reader = PlainReader(file, kind) if kind in PICTURES else VendorReader(file, kind)
        resources.callback(reader.close)
        limits.check_pixels(reader.levels[0].size, limits.MAX_PIXELS, "the slide")
        limits.check_pixels(reader.levels[-1].size, limits.MAX_UNREDUCED_PIXELS, "the slide's coarsest level")
        Slide(reader, mpp, **facts).info.in_scene(scene)
        return Slide(reader, mpp, resources, **facts)


def _slide_file(given: Path, resources: ExitStack) -> tuple[Path, Path, str]:
    """What was given, unpacked; the file to give a reader; and its kind."""
    path = given
    if given.is_dir():
        path = folders.find_slide(given.absolute())
    elif (kind := sniff(given)) == "zip":
        folders.unpack(given, folder := _scratch(resources))
        given, path = folder, folders.find_slide(folder)
    elif kind in ("dicom", "hamamatsu") and not given.suffix:
        # OpenSlide looks for the rest of these slides beside them, where other people's uploads lie.
        path = _scratch(resources) / "slide"
        path.symlink_to(given.absolute())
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
    return given, path, kind


def _scratch(resources: ExitStack) -> Path:
    return Path(resources.enter_context(TemporaryDirectory(prefix="polystain-")))


def _is_mirax_preview(path: Path) -> bool:
    return path.is_file() and MIRAX_PREVIEW_MARK in read_start(path)
