"""Where a DAB stain is positive, by colour deconvolution (Ruifrok and Johnston, 2001)."""

import cv2
import numpy as np
from numpy.typing import NDArray

POSITIVE_DAB = 0.05
"""A pixel is brown above this, on the scale of scikit-image's `rgb2hed`."""
PLACE_PX, STAINED_SHARE = 13, 0.3
"""A place is stained when this share of the square around it is brown, so a positive cell's blue nucleus counts."""
MASK_PX = 4

RGB_FROM_HED = ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78))
DARKEST = 1e-6


def dye(rgb: NDArray[np.uint8], index: int) -> NDArray[np.float32]:
    """The amount in each pixel of one of RGB_FROM_HED."""
    density = np.log(np.maximum(np.arange(256) / 255, DARKEST)) / np.log(DARKEST)
    weights = np.linalg.inv(RGB_FROM_HED)[None, :, index]
    amount = np.asarray(cv2.transform(cv2.LUT(rgb, density.astype(np.float32)), weights), np.float32)
    return np.maximum(amount, 0, out=amount)


def brown(rgb: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return dye(rgb, 2) > POSITIVE_DAB


def stained_places(positive: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """From positive pixels."""
    return cv2.blur(positive.astype(np.float32), (PLACE_PX, PLACE_PX)) >= STAINED_SHARE


def brown_percent(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Of each square of MASK_PX, by four of its pixels."""
    every_other = np.asarray(cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_NEAREST), np.uint8)
    percent = brown(every_other).view(np.uint8) * np.uint8(100)
    return np.asarray(cv2.resize(percent, None, None, 0.5, 0.5, cv2.INTER_AREA), np.uint8)


def positive_mask(percent: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """From `brown_percent`: whether a square is a stained place, or is mostly brown itself, as a lone cell is."""
    return np.asarray((percent > 50) | (cv2.blur(percent, (3, 3)) >= 100 * STAINED_SHARE))
