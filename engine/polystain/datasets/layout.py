"""A dataset on disk: patches in trainA, trainB, valA and valB, where A is H&E and B the stain.

A file name that is on both sides is a pair; any other patch is unpaired. `prepare` writes one such folder per
stain, plus `HE` for slides without a stained partner. MIST and BCI come in this layout.

trainM/STAIN and valM/STAIN hold a marker's labels for the H&E patches of the same names. A third part, `test`, is
read by `evaluate` alone.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from polystain_models.errors import PolystainError
from polystain_models.manifest import file_stem
from polystain_models.schema import Record

NOTES_FILE = "patches.json"
HE_ONLY = "HE"
SPLITS = ("train", "val", "test")
_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff"}
_FINE_JPEG = (
    cv2.IMWRITE_JPEG_QUALITY,
    95,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
)


class Notes(Record):
    """What `prepare` knows about a stain's patches, and a plain folder does not say."""

    model_config = ConfigDict(extra="ignore")  # datasets outlive releases

    stain: str | None = None
    """Its name, which its folder's may only come near."""
    mpp: float | None = None
    lamp_corrected: bool = False
    """Whether each H&E slide's glass was brought to the same white."""
    split_by: Literal["case", "region"] | None = None
    cases: dict[str, str] = Field(default_factory=dict)
    """The case of each patch, by its file name without the suffix."""
    slides: dict[str, list[str]] = Field(default_factory=dict)
    """The fingerprints of each case's slides."""

    @property
    def fingerprint(self) -> str | None:
        """Of the slides and of how they were cut."""
        facts = json.dumps([sorted(self.slides.values()), sorted(self.cases), self.mpp])
        return hashlib.sha256(facts.encode()).hexdigest()[:32] if self.cases else None

    def slides_of(self, patches: Iterable[Patch]) -> set[str]:
        return {slide for case in {patch.case for patch in patches} for slide in self.slides.get(case, ())}


def marker_key(name: str) -> str:
    """Equal for a marker's name and for its folder's."""
    return file_stem(name).casefold()


@dataclass(frozen=True)
class Patch:
    """An H&E patch, a stained one, or both when they are a pair."""

    name: str
    case: str
    he: Path | None
    stained: Path | None
    labels: dict[str, Path] = field(default_factory=dict, hash=False)
    """By marker."""

    def label_file(self, marker: str) -> Path | None:
        found = (path for name, path in self.labels.items() if marker_key(name) == marker_key(marker))
        return next(found, None) if self.he else None

    @property
    def paired(self) -> bool:
        return self.he is not None and self.stained is not None


@dataclass(frozen=True)
class PatchSet:
    name: str
    notes: Notes
    train: tuple[Patch, ...]
    val: tuple[Patch, ...]
    """What calibrates a model."""
    test: tuple[Patch, ...]
    """What scores it. Where a folder has only one of the two, that is both."""


def read_patch_set(folder: Path) -> PatchSet:
    """One stain's folder."""
    root = _root(folder)
    if root is None:
        raise PolystainError("invalid_dataset", f"{folder} has no trainA or valA folder")
    path = root / NOTES_FILE
    notes = Notes.parse(json.loads(path.read_bytes()), "invalid_dataset") if path.exists() else Notes()
    name = notes.stain or folder.resolve().name
    train, val, test = (_split(root, split, notes, name) for split in SPLITS)
    return PatchSet(name, notes, train, val or test, test or val)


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
    return next((root for root in roots if any((root / f"{split}A").is_dir() for split in SPLITS)), None)


def _split(root: Path, split: str, notes: Notes, default_case: str) -> tuple[Patch, ...]:
    he, stained = (_images(root / f"{split}{side}") for side in "AB")
    markers = {folder.name: _images(folder) for folder in sorted((root / f"{split}M").glob("[!.]*/"))}
    return tuple(
        Patch(
            name,
            notes.cases.get(name, default_case),
            he.get(name),
            stained.get(name),
            {marker: labels[name] for marker, labels in markers.items() if name in labels},
        )
        for name in sorted(he.keys() | stained.keys())
    )


def _images(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in folder.glob("[!.]*") if path.suffix.lower() in _IMAGE_SUFFIXES}
