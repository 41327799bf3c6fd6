"""Where a marker is, as a picture beside an H&E patch. docs/datasets.md has the legend.

Red and blue say what is known of each pixel. Green is the marker's measured signal, or 0 where there is none.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.layout import read_rgb, write_rgb
from polystain.positive import POSITIVE_DAB, dye
from polystain_models.errors import PolystainError


class Known(IntEnum):
    NOTHING = 0
    NEGATIVE = 1
    POSITIVE = 2
    MOSTLY = 3
    """A coarse outline: most of the tissue in it is positive."""
    SOME = 4
    """Some of the cells in this area are positive."""
    VARIES = 5
    """Tissue that looks like this is positive in some patients and negative in others."""


_RED_AND_BLUE = np.array([(0, 0), (0, 255), (255, 0), (128, 0), (255, 255), (128, 128)], np.uint8)
_INVALID = 255

POSITIVE_SIGNAL = 64
"""A measured signal is scaled so that it is positive from here on."""
NUCLEUS_UM = 9
DOT_UM = 3
NEXT_SECTION_UM = 21


def is_dab(stained: Iterable[NDArray[np.uint8]]) -> bool:
    """Whether these pictures hold brown on haematoxylin, and no third dye such as eosin or PAS."""
    counts = np.zeros(3)
    for rgb in stained:
        haematoxylin, pink, dab = (dye(rgb, index) for index in range(3))
        counts += (
            (haematoxylin + dab > 0.02).sum(),
            (dab > np.maximum(POSITIVE_DAB, haematoxylin)).sum(),
            (pink > 0.015).sum(),
        )
    tissue, brown, third = counts
    return bool(brown > 0.002 * tissue and third < 0.05 * tissue)


@dataclass(frozen=True)
class Labels:
    known: NDArray[np.uint8]
    signal: NDArray[np.uint8]

    @classmethod
    def of(cls, known: NDArray[np.uint8]) -> Self:
        return cls(known.astype(np.uint8), np.zeros(known.shape, np.uint8))

    @classmethod
    def measured(cls, values: NDArray[np.number], threshold: float, mpp: float) -> Self:
        """From a stain of the same section. A positive cell's nucleus is a hole in it, which is filled."""
        signal = np.clip(np.rint(values * (POSITIVE_SIGNAL / threshold)), 1, 255).astype(np.uint8)
        side = round(NUCLEUS_UM / mpp) | 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
        filled = cv2.morphologyEx((signal > POSITIVE_SIGNAL).view(np.uint8), cv2.MORPH_CLOSE, disc)
        positive = cv2.medianBlur(filled, 3) > 0
        return cls(np.where(positive, Known.POSITIVE, Known.NEGATIVE).astype(np.uint8), signal)

    @classmethod
    def of_dab(cls, stained: NDArray[np.uint8], same_section: bool, mpp: float) -> Self:
        """From a brightfield stain. On the next section, the edges of what is positive lie elsewhere."""
        measured = cls.measured(dye(stained, 2), POSITIVE_DAB, mpp)
        if same_section:
            return measured
        side = round(NEXT_SECTION_UM / mpp) | 1
        share = cv2.blur((measured.known == Known.POSITIVE).astype(np.float32), (side, side))
        return cls.of(np.select([share > 0.6, share < 0.02], [Known.MOSTLY, Known.NEGATIVE], Known.NOTHING))

    @classmethod
    def dotted(cls, shape: tuple[int, ...], dots: Iterable[tuple[float, float, Known]], mpp: float) -> Self:
        """From a dot, (x, y), on each of some cells."""
        known = np.zeros(shape[:2], np.uint8)
        for x, y, kind in dots:
            cv2.circle(known, (round(x), round(y)), max(1, round(DOT_UM / mpp)), (int(kind),), cv2.FILLED)
        return cls.of(known)

    @classmethod
    def read(cls, path: Path) -> Self:
        rgb = read_rgb(path)
        legend = np.full((3, 3), _INVALID, np.uint8)
        legend[*(_RED_AND_BLUE // 127).T] = list(Known)
        red, blue = ((rgb[..., band].astype(np.uint16) + 64) // 128 for band in (0, 2))
        known = legend[red, blue]
        if (known == _INVALID).any():
            raise PolystainError(
                "invalid_dataset", f"{path} holds a colour that is not in the labels' legend"
            )
        return cls(known, np.ascontiguousarray(rgb[..., 1]))

    def picture(self) -> NDArray[np.uint8]:
        red, blue = np.moveaxis(_RED_AND_BLUE[self.known], -1, 0)
        return np.dstack([red, self.signal, blue])

    def write(self, path: Path) -> None:
        write_rgb(path, self.picture())

    def resized(self, width: int, height: int) -> Labels:
        if self.known.shape == (height, width):
            return self
        known, signal = (
            np.asarray(cv2.resize(each, (width, height), interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)
            for each in (self.known, self.signal)
        )
        return Labels(known, signal)
