"""The patches of a folder, as training reads them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.layout import Patch, PatchSet, read_patch_set, read_rgb
from polystain.training.recipe import Recipe

CACHED_PATCHES = 3000
_KINDS = (True, True), (True, False), (False, True)


@dataclass(frozen=True)
class Source:
    """An image file, and the factor that brings it to the model's µm/px."""

    path: Path
    zoom: float
    case: str

    def read(self) -> NDArray[np.uint8]:
        return _read(self.path, self.zoom)


@lru_cache(CACHED_PATCHES)
def _read(path: Path, zoom: float) -> NDArray[np.uint8]:
    rgb = read_rgb(path)
    if zoom == 1:
        return rgb
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=method), np.uint8)


@dataclass(frozen=True)
class Split:
    he: list[Source]
    stained: list[Source]
    pairs: list[tuple[Source, Source]]
    neighbours: list[tuple[Source, Source]]
    """Of the same place, in sections too far apart to be pairs."""


def read_splits(folder: Path, recipe: Recipe) -> tuple[Split, Split]:
    """The training and the held-out patches of a folder."""
    patches: PatchSet = read_patch_set(folder)
    zoom = (patches.notes.mpp or recipe.data_mpp or recipe.mpp) / recipe.mpp

    def split(members: Sequence[Patch]) -> Split:
        he = {each.name: Source(each.he, zoom, each.case) for each in members if each.he}
        stained = {each.name: Source(each.stained, zoom, each.case) for each in members if each.stained}
        return Split(
            list(he.values()),
            list(stained.values()),
            [(he[name], stained[name]) for name in he if name in stained],
            [(he[a], stained[b]) for b, a in patches.notes.neighbours.items() if a in he and b in stained],
        )

    if patches.val:
        return split(patches.train), split(patches.val)
    # Calibration needs held-out tissue. Without any, it is the last fifth of each kind of patch, by name.
    kinds = [
        [each for each in patches.train if (bool(each.he), bool(each.stained)) == kind] for kind in _KINDS
    ]
    kept = [each for kind in kinds for each in kind[: max(1, len(kind) * 4 // 5)]]
    return split(kept), split([each for kind in kinds for each in kind[len(kind) * 4 // 5 :]])


def by_case(sources: Sequence[Source]) -> dict[str, list[Source]]:
    cases = defaultdict(list)
    for source in sources:
        cases[source.case].append(source)
    return dict(cases)


def draw(sources: Sequence[Source], count: int, rng: np.random.Generator) -> list[Source]:
    """Each case is as likely as any other, however much tissue it has."""
    cases = list(by_case(sources).values())
    return [
        case[rng.integers(len(case))] for case in (cases[i] for i in rng.integers(len(cases), size=count))
    ]
