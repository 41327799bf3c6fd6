"""A picture of a section with its tissue, and what two differently stained ones have in common.

A *warp* is a float32 array (h, w, 2) that gives, for each pixel of the H&E, its x and y in the stained picture.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Section:
    density: Floats
    """Optical density of red, green and blue."""
    tissue: Floats
    """The share of each pixel that is tissue."""

    @classmethod
    def of(cls, rgb: NDArray[np.uint8], tissue: NDArray[Any]) -> Section:
        # The offset keeps the noise in nearly black pixels from outweighing everything else.
        density = -np.log((np.arange(256, dtype=np.float32) + 16) / 271)
        return cls(density[rgb], tissue.astype(np.float32))

    def cut(self, region: Region) -> Section:
        return Section(self.density[region.slices], self.tissue[region.slices])

    def shrunk(self, factor: int) -> Section:
        return Section(shrink(self.density, factor), shrink(self.tissue, factor))

    def warped(self, warp: Floats) -> Section:
        return Section(sample(self.density, warp), sample(self.tissue, warp, cv2.BORDER_CONSTANT))

    def outline(self, scale_px: float) -> Floats:
        """Positive just inside the tissue's edge, negative just outside, and zero far from it."""
        return blur(self.tissue, scale_px) - blur(self.tissue, 5 * scale_px)

    def texture(self, scale_px: float) -> Floats:
        """Three channels of about unit power, which are zero on glass and don't depend on the stain's strength.

        The first is dark against light. The others are the direction of edges, as the doubled angle, which
        stays the same where one stain is dark and the other pale.
        """
        wide_px = 6 * scale_px
        inside = np.clip(blur(self.tissue, scale_px) * 4 - 3, 0, 1)
        smooth = blur(self.density, scale_px)
        weight = blur(inside, wide_px) + 1e-3

        def local_mean(values: Floats) -> Floats:
            return blur(values * inside, wide_px) / weight

        def floor(power: Floats) -> float:
            return 0.3 * float((power * inside).sum() / (inside.sum() + 1)) + 1e-9

        grey = _channel_sum(smooth)
        contrast = grey - local_mean(grey)
        contrast /= np.sqrt(local_mean(contrast**2) + floor(contrast**2))

        dx, dy = (np.asarray(cv2.Sobel(smooth, -1, *order), np.float32) for order in ((1, 0), (0, 1)))
        xx, yy, xy = _channel_sum(dx * dx), _channel_sum(dy * dy), _channel_sum(dx * dy)
        power = (xx + yy + local_mean(xx + yy) + floor(xx + yy)) / 3
        directions = (blur(np.divide(part, power), 0.75 * scale_px) for part in (xx - yy, 2 * xy))
        channels = [contrast, *(direction - local_mean(direction) for direction in directions)]
        return np.dstack([channel * inside for channel in channels])


def blur(values: Floats, sigma_px: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma_px), np.float32)


def shrink(values: Floats, factor: int) -> Floats:
    """Means of `factor`-sided squares; the edge is repeated to fill the last ones."""
    if factor == 1:
        return values
    height, width = values.shape[:2]
    padded = cv2.copyMakeBorder(values, 0, -height % factor, 0, -width % factor, cv2.BORDER_REPLICATE)
    return np.asarray(cv2.resize(padded, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA))


def sample(values: Floats, warp: Floats, border: int = cv2.BORDER_REPLICATE) -> Floats:
    return np.asarray(cv2.remap(values, warp, None, cv2.INTER_LINEAR, borderMode=border))


def grid(region: Region) -> Floats:
    """The x and y of each pixel: the warp that changes nothing."""
    x, y = np.arange(region.x, region.right), np.arange(region.y, region.bottom)
    return np.dstack(np.meshgrid(x, y)).astype(np.float32)


def rescaled(points: Floats, factor: float) -> Floats:
    """The same places in a picture that is `factor` times as large. Coordinates name pixel centres."""
    return np.asarray((points + 0.5) * factor - 0.5, np.float32)


def _channel_sum(values: Floats) -> Floats:
    return np.asarray(cv2.transform(values, np.ones((1, values.shape[2]))), np.float32)
