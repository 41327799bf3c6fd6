"""The labels of a row that has outlines or fluorescence, part by part of its H&E."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets import fluorescence, overlays
from polystain.datasets.annotations import Annotations
from polystain.datasets.labels import Labels
from polystain.datasets.opening import Registration, blaming, open_column, read_landmarks
from polystain.datasets.pairs import Row
from polystain.datasets.registration.landmarks import Landmarks
from polystain.datasets.scan import Scan
from polystain.geometry import Region
from polystain_models.errors import PolystainError

SMALLEST_PX = 64


class Labeller:
    def __init__(self, row: Row, he: Scan, patch_px: int) -> None:
        if min(he.view.size.width, he.view.size.height) < SMALLEST_PX:
            raise PolystainError(
                "invalid_dataset",
                f"line {row.line}, he: it is under {SMALLEST_PX} px at {he.view.mpp:g} µm/px",
            )
        self._row, self._he, self._parts = row, he, list(he.parts(patch_px))
        self._drawn = np.zeros_like(he.overview)
        self.registration: Registration | None = None
        """Of a fluorescence scan, once its labels have been read."""

    def labels(self, tick: Callable[[float], None]) -> Iterator[tuple[Region, Labels]]:
        for part, labels in self._outlined(tick) if self._row.annotations else self._measured(tick):
            cell = part.reduced(self._he.factor)
            self._drawn[cell.slices] = cv2.resize(
                labels.picture(), (cell.width, cell.height), interpolation=cv2.INTER_AREA
            )
            yield part, labels

    def picture(self) -> NDArray[np.uint8]:
        """The H&E beside its labels."""
        return overlays.side_by_side(
            [self._he.overview, self._drawn, self._he.overview // 2 + self._drawn // 2]
        )

    def _outlined(self, tick: Callable[[float], None]) -> Iterator[tuple[Region, Labels]]:
        assert self._row.annotations
        with blaming(self._row, "annotations"):
            annotations = Annotations(self._row.annotations, self._he.view)
        for done, part in enumerate(self._parts):
            tick(done / len(self._parts))
            if (labels := annotations.labels(part)).known.any():
                yield part, labels

    def _measured(self, tick: Callable[[float], None]) -> Iterator[tuple[Region, Labels]]:
        row, agreements = self._row, []
        with open_column(row, "stained") as slide:
            with blaming(row, "channel"):
                scan = fluorescence.Fluorescence(slide, self._he.view, row.threshold)
            marked: Landmarks | None = read_landmarks(row, self._he.view, scan.view)
            landmarks = marked or scan.find_landmarks()
            placed = bool(marked) or len(landmarks.he) >= fluorescence.LEAST_MATCHES
            for done, part in enumerate(self._parts if placed else ()):
                tick(done / len(self._parts))
                if overlaid := scan.overlay(part, landmarks):
                    agreements.append(overlaid.agreement)
                    if overlaid.agreement >= fluorescence.LEAST_AGREEMENT:
                        yield part, overlaid.labels
        good = [each for each in agreements if each >= fluorescence.LEAST_AGREEMENT]
        shortfall = (
            f"The nuclei of the best patch agree at {max(agreements, default=0):.2f}, and "
            f"{fluorescence.LEAST_AGREEMENT} is needed. Check that both are scans of the very same section."
            if placed
            else f"{len(landmarks.he)} features of the nuclei match, and {fluorescence.LEAST_MATCHES} are needed. "
            "Check that both are scans of one section and their µm/px, or give landmarks."
        )
        self.registration = Registration.of(row, 1, placed, len(self._parts), good, shortfall, scan.threshold)
