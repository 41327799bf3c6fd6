"""Finding one fragment of the H&E anywhere on the stained slide, at any angle and either way up."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.registration.section import Floats, Section, rescaled

_STEP_DEGREES = 4
_FRAGMENT_PX = 128
_SLIDE_PX = 640
_TEXTURE_WEIGHT = 0.05
_RIVAL_SHARE = 0.8
_MOST_RIVALS = 3


@dataclass(frozen=True)
class Placement:
    degrees: int
    mirrored: bool
    matrix: NDArray[np.float64]
    """Takes (x, y, 1) of the fragment's picture to the stained one."""
    score: float

    def apply(self, points: Floats) -> Floats:
        return np.asarray(cv2.transform(points, self.matrix), np.float32)


def placements(fragment: Section, stained: Section) -> list[Placement]:
    """Best first: those at distinct angles that are nearly as good as the best, and at least one each way up."""
    factor = math.ceil(max(max(fragment.tissue.shape) / _FRAGMENT_PX, max(stained.tissue.shape) / _SLIDE_PX))
    template, target = _features(fragment.shrunk(factor)), _features(stained.shrunk(factor))
    height, width = template.shape[:2]
    side = math.ceil(math.hypot(width, height)) // 2 * 2 + 1
    target = np.pad(target, ((side // 2,) * 2, (side // 2,) * 2, (0, 0)))
    centre = np.array([(width - 1) / 2, (height - 1) / 2], np.float32)

    found = []
    for mirrored in (False, True):
        for degrees in range(0, 360, _STEP_DEGREES):
            cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            turn = np.array([[cos, -sin], [sin, cos]]) * [-1 if mirrored else 1, 1]
            turned = cv2.warpAffine(template, np.c_[turn, side // 2 - turn @ centre], (side, side))
            _, score, _, at = cv2.minMaxLoc(cv2.matchTemplate(target, turned, cv2.TM_CCORR))
            shift = rescaled(np.array(at, np.float32), factor) - turn @ rescaled(centre, factor)
            found.append(Placement(degrees, mirrored, np.c_[turn, shift], score))

    found.sort(key=lambda placement: -placement.score)
    kept: list[Placement] = []
    for placement in found:
        if placement.score >= _RIVAL_SHARE * found[0].score and not any(_alike(placement, k) for k in kept):
            kept.append(placement)
    kept = kept[:_MOST_RIVALS] or found[:1]
    if len({placement.mirrored for placement in kept}) == 1:
        kept.append(next(placement for placement in found if placement.mirrored != kept[0].mirrored))
    return kept


def _features(section: Section) -> Floats:
    return np.dstack([section.outline(1), _TEXTURE_WEIGHT * section.texture(1)[..., 0]])


def _alike(one: Placement, other: Placement) -> bool:
    return one.mirrored == other.mirrored and abs((one.degrees - other.degrees + 180) % 360 - 180) <= 20
