"""The patches of a folder, as training reads them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.layout import Patch, PatchSet, marker_key, read_patch_set, read_rgb
from polystain.training.recipe import Run

CACHED_PATCHES = 3000
_KINDS = (True, True), (True, False), (False, True)


@dataclass(frozen=True)
class Source:
    """An image file, and the factor that brings it to the model's µm/px."""

    path: Path
    zoom: float
    case: str

    def read(self) -> NDArray[np.uint8]:
        return _remembered(self)

    def load(self) -> NDArray[np.uint8]:
        """From the file, each time."""
        rgb = read_rgb(self.path)
        if self.zoom == 1:
            return rgb
        method = cv2.INTER_AREA if self.zoom < 1 else cv2.INTER_CUBIC
        return np.asarray(cv2.resize(rgb, None, fx=self.zoom, fy=self.zoom, interpolation=method), np.uint8)


_remembered = lru_cache(CACHED_PATCHES)(Source.load)


@dataclass(frozen=True)
class Split:
    he: list[Source]
    stained: list[Source]
    pairs: list[tuple[Source, Source]]
    labels: dict[Path, dict[str, Path]]
    """By H&E file, and then by `marker_key`."""
    lamp_corrected: bool


class Pool:
    """Patches to draw from. A folder has its share, and in it each case is as likely as any other."""

    def __init__(self, folders: Sequence[tuple[Sequence[Source], float]]) -> None:
        self.sources, weights = [], []
        for sources, share in folders:
            cases = by_case(sources)
            self.sources += [source for case in cases.values() for source in case]
            weights += [share / len(cases) / len(case) for case in cases.values() for _ in case]
        self._running = np.cumsum(weights)

    def draw(self, rng: np.random.Generator) -> Source:
        source: Source = self.sources[self._running.searchsorted(rng.random() * self._running[-1])]
        return source


@dataclass(frozen=True)
class Pictures:
    """Every patch that a recipe reads, whatever it is labelled or paired with."""

    he: Pool
    held_out_he: Pool
    stained: Pool

    @classmethod
    def of(cls, own: Sequence[tuple[Split, Split]], shares: Sequence[float], recipe: Run) -> Pictures:
        further = [read_splits(folder, recipe) for folder in (*recipe.further_he, *recipe.further_stained)]
        folders = list(
            zip([*own, *further], [*shares, *[float(np.mean(shares or [1]))] * len(further)], strict=True)
        )
        return cls(
            Pool([(train.he, share) for (train, _), share in folders]),
            Pool([(val.he, share) for (_, val), share in folders]),
            Pool([([each for (train, _), _ in folders for each in train.stained], 1)]),
        )


def read_splits(folder: Path, recipe: Run) -> tuple[Split, Split]:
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
            {
                each.he: {marker_key(marker): path for marker, path in each.labels.items()}
                for each in members
                if each.he
            },
            patches.notes.lamp_corrected,
        )

    train, val = held_apart(patches)
    return split(train), split(val)


def held_apart(patches: PatchSet) -> tuple[Sequence[Patch], Sequence[Patch]]:
    """Calibration needs held-out tissue. Without any, it is the last fifth of each kind of patch, by name."""
    if patches.val or patches.notes.split_by:
        return patches.train, patches.val
    kinds = [
        [each for each in patches.train if (bool(each.he), bool(each.stained)) == kind] for kind in _KINDS
    ]
    kept = [each for kind in kinds for each in kind[: max(1, len(kind) * 4 // 5)]]
    return kept, [each for kind in kinds for each in kind[len(kind) * 4 // 5 :]]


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
