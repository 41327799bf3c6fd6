"""When a square of a virtual stain counts as wrong. Errors are multiples of the limit, so wrong is above 1."""

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.evaluation.positivity import cell_means, positive_share

JUDGED_PX = 64
WRONG_SHARE = 0.15
"""Under DAB, a square is wrong when its positive share is off by more than this."""
WRONG_COLOUR = 15.0
"""Otherwise, when its mean colour is this far from the real one in CIELAB."""


def dab_error(virtual: NDArray[np.uint8], real: NDArray[np.uint8]) -> NDArray[np.float32]:
    difference = positive_share(virtual, JUDGED_PX) - positive_share(real, JUDGED_PX)
    return np.asarray(np.abs(difference) / WRONG_SHARE, np.float32)


def colour_error(virtual: NDArray[np.uint8], real: NDArray[np.uint8]) -> NDArray[np.float32]:
    difference = lab(virtual) - lab(real)
    means = [cell_means(difference[..., band], JUDGED_PX) for band in range(3)]
    return np.asarray(np.linalg.norm(means, axis=0) / WRONG_COLOUR, np.float32)


def lab(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    return np.asarray(cv2.cvtColor(rgb.astype(np.float32) / 255, cv2.COLOR_RGB2Lab), np.float32)
