"""A rating study's images, made so that nothing but what they show tells the real stain from the virtual."""

import io
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from polystain.datasets.layout import PatchSet, read_dataset, read_rgb
from polystain_models.errors import PolystainError
from polystain_models.manifest import same_name
from polystain_service.reviews.studies import image_name

Pixels = NDArray[np.uint8]
Staining = Callable[[Pixels], Pixels]


SAME_SECTION = 0.6
"""The fine detail of an H&E and of a stain of the same section correlates at least this well."""


def choose_patches(dataset: Path, stain: str | None) -> PatchSet:
    """The stain's patches. Only held-out pairs are rated: a model has seen the others, or they lack a truth."""
    usable = [each for each in read_dataset(dataset) if any(patch.paired for patch in each.test)]
    if not usable:
        raise PolystainError("invalid_dataset", f"{dataset} has no held-out pairs (valA and valB) to rate")
    for each in usable:
        if same_name(each.name) == same_name(stain) if stain else len(usable) == 1:
            return each
    names = ", ".join(each.name for each in usable)
    raise PolystainError(
        "unknown_stain",
        f"the dataset holds {names}: give that with --stain, or name the folder after its stain",
    )


def write_cases(
    patches: PatchSet,
    models: Sequence[Staining],
    count: int,
    seed: int,
    folder: Path,
    progress: Callable[[float], None],
) -> tuple[list[str], bool]:
    """Fill `folder` with up to `count` patches, drawn at random. Returns their names, and whether the real stain lies
    on the H&E cell for cell. If it doesn't, the H&E would give it away, since a virtual stain always does."""
    names: list[str] = []
    matches = []
    for patch in random.Random(seed).sample(patches.test, len(patches.test)):
        if len(names) == count:
            break
        if patch.he is None or patch.stained is None:
            continue
        he = read_rgb(patch.he)
        try:
            virtual = [stain(he) for stain in models]
        except PolystainError as error:
            if error.code == "no_tissue":
                continue
            raise
        names.append(patch.name)
        matches.append(_match(he, read_rgb(patch.stained)))
        he_png, *stains = blind(he, patch.stained, virtual)
        for source, data in ((None, he_png), *enumerate(stains)):
            (folder / image_name(len(names), source)).write_bytes(data)
        progress(len(names) / count)
    if not names:
        raise PolystainError("no_tissue", "none of the held-out pairs shows tissue")
    return names, min(matches) >= SAME_SECTION


def _match(he: Pixels, real: Pixels) -> float:
    def detail(rgb: Pixels) -> NDArray[np.float32]:
        grey = cv2.resize(rgb, he.shape[1::-1], interpolation=cv2.INTER_AREA).mean(2, dtype=np.float32)
        return np.asarray(cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 4), np.float32)

    return float(cv2.matchTemplate(detail(he), detail(real), cv2.TM_CCOEFF_NORMED)[0, 0])


def blind(he: Pixels, real: Path, virtual: Sequence[Pixels]) -> list[bytes]:
    """The H&E, the real stain and the virtual ones, as PNGs of one size in pixels and in bytes."""
    pictures = [Image.fromarray(each) for each in (he, read_rgb(real), *virtual)]
    size = min(picture.size for picture in pictures)
    pictures = [picture.resize(size, Image.Resampling.LANCZOS) for picture in pictures]
    with Image.open(real) as original:
        if isinstance(original, JpegImageFile):
            pictures[1:] = [_with_marks_of(original, picture) for picture in pictures[1:]]
    # At a patch's edge a model lacks the surroundings, and errs as it would not on a slide.
    margin = min(32, min(size) // 96 * 16)
    pictures = [picture.crop((margin, margin, size[0] - margin, size[1] - margin)) for picture in pictures]
    # Uncompressed, because a generated picture is smoother and would compress better.
    return [_encode(picture, "PNG", compress_level=0).getvalue() for picture in pictures]


def _with_marks_of(jpeg: JpegImageFile, picture: Image.Image) -> Image.Image:
    """If only the real stain had been through JPEG, its blocks would give it away."""
    return Image.open(_encode(picture, "JPEG", qtables=jpeg.quantization, subsampling=get_sampling(jpeg)))


def _encode(picture: Image.Image, format: str, **options: object) -> io.BytesIO:
    stream = io.BytesIO()
    picture.save(stream, format, **options)
    return stream
