"""How maps are stored and coloured."""

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.outputs.layers import GLASS, NOT_STAINED
from polystain.trust.signals import CellMap

LOWEST, HIGHEST = 2, 255
GLASS_RGB = (255, 255, 255)
NOT_STAINED_RGB = (128, 128, 128)
"""In stains too: blank would read as negative."""


def encode(values: CellMap, tissue: NDArray[np.bool_], unreadable: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Values from 0 to 1 become LOWEST to HIGHEST."""
    levels = np.rint(LOWEST + (HIGHEST - LOWEST) * np.clip(values, 0, 1))
    return np.select([unreadable, tissue], [NOT_STAINED, levels], GLASS).astype(np.uint8)


def colour(levels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Viridis on a fixed scale, which reads the same with any colour vision: dark is doubtful."""
    ramp = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], cv2.COLORMAP_VIRIDIS)
    palette = np.array(ramp[0, :, ::-1], np.uint8)
    palette[GLASS], palette[NOT_STAINED] = GLASS_RGB, NOT_STAINED_RGB
    return palette[levels]
