"""A labelled patch as training sees it: what is asked of each marker at each place, and how firmly."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.labels import Known, Labels
from polystain.training.sources import Source
from polystain_models.errors import PolystainError
from polystain_models.networks.marker import MARKER_PX

HINT_PX = 8
"""Image pixels to one of a teacher's features, along a side."""
STRIDES_PX = (1, MARKER_PX, HINT_PX)
_DARKEST_GLASS = 228
_ABSENT_BELOW = -5.0
"""A teacher blurs scattered cells into patches, so of those it is believed only where its logit is under this."""
KEPT_BYTES = 5 << 30
"""Lessons stay in memory up to here, and the rest are read each time."""


class Ask(IntEnum):
    """A marker's channels, each from 0 to 255. They are amounts, so they can be interpolated."""

    POSITIVE = 0
    NEGATIVE = 1
    SOME = 2
    VARIES = 3
    SIGNAL = 4
    MEASURED = 5


Layers = list[NDArray[np.uint8]]
"""At STRIDES_PX: the H&E, each marker's `Ask`s in turn, and the teacher's features if there is one."""

# By `Known`: the chance of a positive and its weight; and with a teacher, what is added to its logit, and the weight.
_ALONE = np.array([(0, 0), (0, 1), (1, 1), (0.9, 1), (0, 0), (0, 0)], np.float32)
_TAUGHT = np.array([(0, 0.7), (-6, 1), (4, 1), (1.5, 1), (0, 1), (-1.5, 0.3)], np.float32)


@dataclass(frozen=True)
class Lesson:
    source: Source
    label_files: tuple[Path | None, ...]
    scattered: tuple[bool, ...]
    """Both for each of the recipe's markers."""
    hints: Path | None = None
    """What a teacher made of this patch."""
    kept: bool = True

    def labels(self, width: int, height: int) -> list[Labels]:
        found = []
        for path in self.label_files:
            labels = Labels.read(path) if path else Labels.of(np.zeros((height, width), np.uint8))
            if path and abs(np.array(labels.known.shape) * self.source.zoom - (height, width)).max() > 1:
                raise PolystainError("invalid_dataset", f"{path} is not the size of its H&E patch")
            found.append(labels.resized(width, height))
        return found

    def read(self) -> Layers:
        return self._layers if self.kept else self._read()

    @cached_property
    def _layers(self) -> Layers:
        return self._read()

    def _read(self) -> Layers:
        rgb = self.source.load()
        height, width = (side // HINT_PX * HINT_PX for side in rgb.shape[:2])
        hints = dict(np.load(self.hints)) if self.hints else {}
        # Coarse outlines take in lumens and the glass beside an edge.
        glass = cv2.erode(rgb.min(2), np.ones((7, 7), np.uint8))[:height, :width] > _DARKEST_GLASS
        asks = []
        for index, labels in enumerate(self.labels(rgb.shape[1], rgb.shape[0])):
            logits = hints["logits"][..., index] if hints else None
            known = labels.known[:height, :width]
            known = np.where(glass & (known != Known.POSITIVE), np.uint8(Known.NEGATIVE), known)
            if logits is not None and self.scattered[index]:
                absent = cv2.resize(logits.astype(np.float32), (width, height)) < _ABSENT_BELOW
                known = np.where(absent & (known == Known.NOTHING), np.uint8(Known.NEGATIVE), known)
                logits = None
            asks += _asks(known, labels.signal[:height, :width], logits)
        layers = [np.ascontiguousarray(rgb[:height, :width]), np.dstack(asks)]
        return [*layers, hints["features"]] if hints else layers


def _asks(known: NDArray[np.uint8], signal: NDArray[np.uint8], logits: NDArray[np.float16] | None) -> Layers:
    if logits is None:
        chance, weight = _ALONE[known, 0], _ALONE[known, 1]
    else:
        taught = cv2.resize(logits.astype(np.float32), known.shape[::-1]) + _TAUGHT[known, 0]
        # A measurement is sharper than the teacher, and stands.
        chance = np.where(signal > 0, known == Known.POSITIVE, 0.5 + 0.5 * np.tanh(taught / 2))
        weight = _TAUGHT[known, 1]
    some = (known == Known.SOME) & (logits is None)
    amounts = (chance * weight, (1 - chance) * weight, some, known == Known.VARIES, signal / 255, signal > 0)
    shrink = 1 / MARKER_PX
    return [
        np.asarray(
            cv2.resize(np.rint(255.0 * each).astype(np.uint8), None, None, shrink, shrink, cv2.INTER_AREA),
            np.uint8,
        )
        for each in amounts
    ]
