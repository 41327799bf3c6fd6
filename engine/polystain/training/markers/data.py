"""A marker recipe's folders, and where in them a crop is taken."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.labels import Known
from polystain.datasets.layout import marker_key
from polystain.training.markers.lessons import KEPT_BYTES, Lesson
from polystain.training.recipe import MarkerRecipe
from polystain.training.sources import Pictures, Split, read_splits
from polystain_models.errors import PolystainError

_SPOT_PX = 8
_BYTES_PER_PX = 7
_AIMS = {Known.POSITIVE: 0.3, Known.NEGATIVE: 0.35, Known.SOME: 0.25, Known.NOTHING: 0.15}
"""How often a crop is centred on each kind of label, among those that its folder has."""
_COUNTS_AS = np.array(
    [Known.NOTHING, Known.NEGATIVE, Known.POSITIVE, Known.POSITIVE, Known.SOME, Known.NOTHING]
)


@dataclass(frozen=True)
class Spots:
    """The tissue of one folder that has one kind of label."""

    places: NDArray[np.int32]
    """A lesson's number, and x and y in it."""
    running_weight: NDArray[np.float64]

    def draw(self, rng: np.random.Generator) -> NDArray[np.int32]:
        place: NDArray[np.int32] = self.places[
            self.running_weight.searchsorted(rng.random() * self.running_weight[-1])
        ]
        return place


class MarkerData:
    def __init__(self, recipe: MarkerRecipe) -> None:
        self.recipe = recipe
        splits = [read_splits(each.data, recipe) for each in recipe.labelled]
        self.pictures = Pictures.of(splits, [each.share for each in recipe.labelled], recipe)
        self.train = [self._lessons(train) for train, _ in splits]
        self.val = [self._lessons(val) for _, val in splits]
        self._room = KEPT_BYTES
        self._spots = [self._survey(lessons) for lessons in self.train]
        for index, name in enumerate(recipe.stain_names):
            for part, folders in (("training", self.train), ("held-out", self.val)):
                if not any(lesson.label_files[index] for lessons in folders for lesson in lessons):
                    raise PolystainError(
                        "invalid_dataset", f"no {part} patch has labels of {name}, as in trainM/{name}"
                    )

    def teach(self, hints: Path) -> None:
        """From now on a teacher's labels fill the gaps, and unlabelled tissue is drawn too."""
        self.train = [
            [replace(lesson, hints=hint_file(hints, folder, lesson)) for lesson in lessons]
            for folder, lessons in enumerate(self.train)
        ]

    def read_all(self) -> None:
        """Before processes are forked, or each would keep its own copy."""
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(Lesson.read, (each for lessons in self.train for each in lessons if each.kept)))

    def folder(self, rng: np.random.Generator) -> int:
        shares = np.array([each.share * bool(self._aims(i)) for i, each in enumerate(self.recipe.labelled)])
        return int(rng.choice(len(shares), p=shares / shares.sum()))

    def spot(self, folder: int, rng: np.random.Generator) -> tuple[Lesson, NDArray[np.int32]]:
        aims = self._aims(folder)
        chances = np.array([_AIMS[aim] for aim in aims])
        place = self._spots[folder][aims[rng.choice(len(aims), p=chances / chances.sum())]].draw(rng)
        return self.train[folder][place[0]], place[1:]

    def _aims(self, folder: int) -> list[Known]:
        return [aim for aim in self._spots[folder] if aim or self.train[folder][0].hints]

    def _lessons(self, split: Split) -> list[Lesson]:
        names = [marker_key(name) for name in self.recipe.stain_names]
        scattered = tuple(marker.scattered for marker in self.recipe.markers)
        return [Lesson(each, tuple(map(split.labels[each.path].get, names)), scattered) for each in split.he]

    def _survey(self, lessons: list[Lesson]) -> dict[Known, Spots]:
        """By the first marker that each patch has labels of."""
        found: dict[Known, dict[str, list[NDArray[np.int32]]]] = defaultdict(lambda: defaultdict(list))
        for number, lesson in enumerate(lessons):
            rgb = lesson.source.load()
            self._room -= _BYTES_PER_PX * rgb.size // 3
            lessons[number] = replace(lesson, kept=self._room > 0)
            first = next((index for index, file in enumerate(lesson.label_files) if file), 0)
            grid = slice(_SPOT_PX // 2, None, _SPOT_PX)
            known = _COUNTS_AS[lesson.labels(rgb.shape[1], rgb.shape[0])[first].known[grid, grid]]
            tissue = cv2.blur(rgb[..., 1], (33, 33))[grid, grid] < 225
            for aim in _AIMS:
                rows, columns = np.nonzero((known == aim) & tissue)
                if len(rows):
                    places = np.column_stack([np.full(len(rows), number), columns, rows])
                    places[:, 1:] = places[:, 1:] * _SPOT_PX + _SPOT_PX // 2
                    found[aim][lesson.source.case].append(places.astype(np.int32))
        return {aim: _weighted([*map(np.concatenate, cases.values())]) for aim, cases in found.items()}


def hint_file(hints: Path, folder: int, lesson: Lesson) -> Path:
    return hints / str(folder) / f"{lesson.source.path.stem}.npz"


def _weighted(cases: Sequence[NDArray[np.int32]]) -> Spots:
    """A case counts by the root of its area: neither one large slide nor one small gland is learned by heart."""
    weights = np.concatenate([np.full(len(places), len(places) ** -0.5) for places in cases])
    return Spots(np.concatenate(cases), weights.cumsum())
