"""A dataset on disk: patches in trainA, trainB, valA and valB, where A is H&E and B the stain.

A file name that is on both sides is a pair; any other patch is unpaired. `prepare` writes one such folder per
stain, plus `HE` for slides without a stained partner. MIST and BCI come in this layout.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from polystain_models.errors import PolystainError
from polystain_models.schema import Record

NOTES_FILE = "patches.json"
HE_ONLY = "HE"
_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff"}
_FINE_JPEG = (
    cv2.IMWRITE_JPEG_QUALITY,
    95,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
)


class Notes(Record):
    """What `prepare` knows about a stain's patches, and a plain folder does not say."""

    mpp: float | None = None
    split_by: Literal["case", "region"] | None = None
    cases: dict[str, str] = Field(default_factory=dict)
    """The case of each patch, by its file name without the suffix."""
    neighbours: dict[str, str] = Field(default_factory=dict)
    """For a stained patch that matched too poorly to be a pair: the H&E patch of the same place."""


@dataclass(frozen=True)
class Patch:
    """An H&E patch, a stained one, or both when they are a pair."""

    name: str
    case: str
    he: Path | None
    stained: Path | None

    @property
    def paired(self) -> bool:
        return self.he is not None and self.stained is not None


@dataclass(frozen=True)
class PatchSet:
    name: str
    notes: Notes
    train: tuple[Patch, ...]
    val: tuple[Patch, ...]


def read_patch_set(folder: Path) -> PatchSet:
    """One stain's folder."""
    root = _root(folder)
    if root is None:
        raise PolystainError("invalid_dataset", f"{folder} has no trainA or valA folder")
    path = root / NOTES_FILE
    notes = Notes.parse(json.loads(path.read_bytes()), "invalid_dataset") if path.exists() else Notes()
    name = folder.resolve().name
    # BCI calls its held-out part "test".
    val = _split(root, "val", notes, name) or _split(root, "test", notes, name)
    return PatchSet(name, notes, _split(root, "train", notes, name), val)


def read_dataset(folder: Path) -> list[PatchSet]:
    """One stain's folder, or a folder of them."""
    stains = [child for child in sorted(folder.glob("*/")) if _root(child)]
    if _root(folder) or not stains:
        return [read_patch_set(folder)]
    return [read_patch_set(child) for child in stains]


def read_rgb(path: Path) -> NDArray[np.uint8]:
    rgb = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    if rgb is None:
        raise PolystainError("invalid_dataset", f"{path} is not a readable image")
    return np.asarray(rgb, np.uint8)


def write_rgb(path: Path, rgb: NDArray[np.uint8]) -> None:
    """As PNG or JPEG, by the suffix. Unlike OpenCV's own writer, this raises on a full disk."""
    settings = _FINE_JPEG if path.suffix == ".jpg" else ()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), settings)[1].tobytes())


def _root(folder: Path) -> Path | None:
    roots = (folder, folder / "TrainValAB")  # MIST nests its folders
    return next((root for root in roots if (root / "trainA").is_dir() or (root / "valA").is_dir()), None)


def _split(root: Path, split: str, notes: Notes, default_case: str) -> tuple[Patch, ...]:
    he, stained = (
        {
            path.stem: path
            for path in (root / f"{split}{side}").glob("[!.]*")
            if path.suffix.lower() in _IMAGE_SUFFIXES
        }
        for side in "AB"
    )
    return tuple(
        Patch(name, notes.cases.get(name, default_case), he.get(name), stained.get(name))
        for name in sorted(he.keys() | stained.keys())
    )
