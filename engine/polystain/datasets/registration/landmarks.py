"""Matching points that a person has marked on two slides."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from polystain.slides.view import View
from polystain.tables import read_table
from polystain_models.errors import PolystainError

_COLUMNS = ("he_x", "he_y", "stained_x", "stained_y")


@dataclass(frozen=True)
class Landmarks:
    he: NDArray[np.float64]
    stained: NDArray[np.float64]
    """Each is (n, 2), in pixels of a view."""

    @classmethod
    def read(cls, path: Path, he: View, stained: View) -> Landmarks:
        """The file has the slides' full-resolution pixels."""
        lines = read_table(path, _COLUMNS, (), "invalid_dataset")
        points = np.array(
            [[line.number_in(name, "a number of pixels") for name in _COLUMNS] for line in lines], float
        )
        sides = np.array([(view.region.width, view.region.height) for view in (he, stained)]).ravel()
        if not (points <= sides).all():
            raise PolystainError(
                "invalid_dataset",
                "a point is incomplete or lies outside its slide; give full-resolution pixels",
            )
        points *= np.array([(view.size.width, view.size.height) for view in (he, stained)]).ravel() / sides
        found = cls(points[:, :2] - 0.5, points[:, 2:] - 0.5)
        if len(points) < 3 or any(
            np.linalg.svd(each - each.mean(0))[1][1] < 2 for each in (found.he, found.stained)
        ):
            raise PolystainError("invalid_dataset", "give at least three points, and not in one line")
        return found

    def reduced(self, factor: float) -> Landmarks:
        return Landmarks((self.he + 0.5) / factor - 0.5, (self.stained + 0.5) / factor - 0.5)

    def affine_at(self, point: NDArray[np.float64]) -> NDArray[np.float64]:
        """(2, 3), from the H&E to the stained slide. Near landmarks count most, since tissue bends."""
        distances = np.square(self.he - point).sum(1)
        weights = 1 / (distances + 0.02 * distances.mean())[:, None]
        matrix: NDArray[np.float64] = np.linalg.lstsq(
            np.c_[self.he, np.ones(len(self.he))] * weights, self.stained * weights
        )[0].T
        return matrix
