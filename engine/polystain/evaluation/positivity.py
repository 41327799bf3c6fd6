"""Where a DAB stain is positive, by colour deconvolution (Ruifrok and Johnston, 2001)."""

import numpy as np
from numpy.typing import NDArray

POSITIVE_DAB = 0.05

RGB_FROM_HED = ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78))
_DARKEST = 1e-6


def dab(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The amount of DAB in each pixel, on the scale of scikit-image's `rgb2hed`."""
    return _amount(rgb, 2)


def counterstain(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The picture with its haematoxylin alone, as a negative antibody stain has it."""
    # Nearly black pixels would round to a colour that reads as DAB.
    light = _DARKEST ** (np.minimum(_amount(rgb, 0), 0.3)[..., None] * np.array(RGB_FROM_HED[0], np.float32))
    return np.asarray(np.rint(255 * light), np.uint8)


def positive_share(rgb: NDArray[np.uint8], cell_px: int) -> NDArray[np.float32]:
    """The share of positive pixels in each whole cell."""
    return cell_means(dab(rgb) > POSITIVE_DAB, cell_px)


def cell_means(values: NDArray[np.bool_] | NDArray[np.float32], side: int) -> NDArray[np.float32]:
    """The mean of each whole square; what is left over at the right and the bottom is ignored."""
    rows, columns = values.shape[0] // side, values.shape[1] // side
    cells = values[: rows * side, : columns * side].reshape(rows, side, columns, side)
    return np.asarray(cells.mean((1, 3), dtype=np.float32))


def _amount(rgb: NDArray[np.uint8], dye: int) -> NDArray[np.float32]:
    density = np.log(np.maximum(np.arange(256) / 255, _DARKEST)) / np.log(_DARKEST)
    weights = np.linalg.inv(RGB_FROM_HED)[:, dye]
    amount: NDArray[np.float32] = density.astype(np.float32)[rgb] @ weights.astype(np.float32)
    return np.maximum(amount, 0, out=amount)
