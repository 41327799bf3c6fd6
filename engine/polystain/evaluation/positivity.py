"""How much of a DAB stain is positive."""

import numpy as np
from numpy.typing import NDArray

from polystain.positive import DARKEST, RGB_FROM_HED, brown, dye


def counterstain(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The picture with its haematoxylin alone, as a negative antibody stain has it."""
    # Nearly black pixels would round to a colour that reads as DAB.
    light = DARKEST ** (np.minimum(dye(rgb, 0), 0.3)[..., None] * np.array(RGB_FROM_HED[0], np.float32))
    return np.asarray(np.rint(255 * light), np.uint8)


def positive_share(rgb: NDArray[np.uint8], cell_px: int) -> NDArray[np.float32]:
    """The share of positive pixels in each whole cell."""
    return cell_means(brown(rgb), cell_px)


def cell_means(values: NDArray[np.bool_] | NDArray[np.float32], side: int) -> NDArray[np.float32]:
    """The mean of each whole square; what is left over at the right and the bottom is ignored."""
    rows, columns = values.shape[0] // side, values.shape[1] // side
    cells = values[: rows * side, : columns * side].reshape(rows, side, columns, side)
    return np.asarray(cells.mean((1, 3), dtype=np.float32))
