"""Labels from multiplex fluorescence of the H&E's own section.

Such a scan shows no outline of the tissue, and often only a part of it. But it shows the very same nuclei, so it is
laid over the H&E by those: as a whole by matching features, and then patch by patch.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.labels import POSITIVE_SIGNAL, Known, Labels
from polystain.datasets.registration.elastic import correlation
from polystain.datasets.registration.landmarks import Landmarks
from polystain.datasets.registration.section import Floats, blur, grid, sample
from polystain.geometry import Region
from polystain.positive import dye
from polystain.slides.readers.channels import MarkerReader
from polystain.slides.slide import Slide
from polystain.slides.view import View
from polystain_models.errors import PolystainError

LEAST_AGREEMENT = 0.3
LEAST_MATCHES = 10
_OVERVIEW_PX, _FINEST_MPP = 3000, 2.0
_REACH_UM = 48
_LEAST_NEGATIVE = 0.15
_LEAST_CONTRAST = 2.5
"""Positive cells are at least this many times as bright as the rest, or no threshold is guessed."""


@dataclass(frozen=True)
class Overlaid:
    labels: Labels
    agreement: float


class Fluorescence:
    def __init__(self, slide: Slide, he: View, threshold: float | None) -> None:
        assert isinstance(slide.reader, MarkerReader)
        self.threshold = threshold or _threshold(slide.reader.among_cells())
        slide.reader.gain = POSITIVE_SIGNAL / self.threshold
        self.view, self._he = View(slide, he.mpp), he

    def find_landmarks(self) -> Landmarks:
        """As many as agree on one way of laying the scan over the H&E, either way up."""
        longest = max(max(view.size.width, view.size.height) for view in (self._he, self.view))
        factor = max(1, round(_FINEST_MPP / self._he.mpp), -(-longest // _OVERVIEW_PX))
        he, scan = (
            View(view.slide, view.mpp * factor).read(view.size.reduced(factor).region).rgb
            for view in (self._he, self.view)
        )
        sift, nuclei = cv2.SIFT.create(20_000, contrastThreshold=0.02), scan[..., 0].astype(np.float32)
        own_points, own = sift.detectAndCompute(_as_bytes(dye(he, 0)), None)
        best = np.zeros((0, 4))
        for mirrored in (False, True):
            points, described = sift.detectAndCompute(
                _as_bytes(nuclei[:, ::-1] if mirrored else nuclei), None
            )
            if min(len(points), len(own_points)) < LEAST_MATCHES:
                continue
            matches = [
                a for a, b in cv2.BFMatcher().knnMatch(described, own, 2) if a.distance < 0.85 * b.distance
            ]
            pairs = np.array(
                list(
                    {
                        own_points[m.trainIdx].pt: (*own_points[m.trainIdx].pt, *points[m.queryIdx].pt)
                        for m in matches
                    }.values()
                )
            )
            if len(pairs) < 3:
                continue
            matrix, agree = cv2.estimateAffinePartial2D(
                pairs[:, :2].copy(), pairs[:, 2:].copy(), None, cv2.RANSAC, 4, 20_000
            )
            if matrix is not None and 0.7 < np.hypot(*matrix[0, :2]) < 1.4 and agree.sum() > len(best):
                best = pairs[agree[:, 0] > 0]
                best[:, 2] = nuclei.shape[1] - 1 - best[:, 2] if mirrored else best[:, 2]
        return Landmarks(best[:, :2], best[:, 2:]).reduced(1 / factor)

    def overlay(self, tile: Region, landmarks: Landmarks) -> Overlaid | None:
        """None where the scan doesn't reach, or is damaged."""
        reach_px = round(_REACH_UM / self._he.mpp)
        middle = np.array([tile.x + tile.width / 2, tile.y + tile.height / 2])
        warp = np.asarray(cv2.transform(grid(tile.grown(reach_px)), landmarks.affine_at(middle)), np.float32)
        source = Region(*cv2.boundingRect(warp.reshape(-1, 2))).clipped(self.view.size.region)
        if source.empty or ((pixels := self.view.read(source)).damaged is not None and pixels.damaged.any()):
            return None
        scanned = np.dstack([pixels.rgb[..., :2], np.ones(pixels.rgb.shape[:2])]).astype(np.float32)
        laid = sample(scanned, warp - np.array([source.x, source.y], np.float32), cv2.BORDER_CONSTANT)
        wanted = self._detail(dye(self._he.read(tile).rgb, 0))
        *_, corner = cv2.minMaxLoc(cv2.matchTemplate(self._detail(laid[..., 0]), wanted, cv2.TM_CCORR))
        points = grid(Region(corner[0], corner[1], tile.width, tile.height))
        rigid = sample(laid, points)
        covered = rigid[..., 2] > 0.99
        agreement = correlation(wanted * covered, self._detail(rigid[..., 0]) * covered)
        # Only now, after the judgement: a dense flow makes even unrelated tissue correlate.
        greys = (np.uint8(np.clip(128 + 50 * each, 0, 255)) for each in (wanted, self._detail(rigid[..., 0])))
        flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*greys, None)  # type: ignore[call-overload]
        bent = sample(laid, points + blur(flow, 16))
        final = (
            bent if correlation(wanted * covered, self._detail(bent[..., 0]) * covered) > agreement else rigid
        )
        labels, covered = Labels.measured(final[..., 1], POSITIVE_SIGNAL, self._he.mpp), final[..., 2] > 0.99
        if covered.mean() < 0.1:
            return None
        return Overlaid(
            Labels(np.where(covered, labels.known, np.uint8(Known.NOTHING)), labels.signal * covered),
            agreement,
        )

    def _detail(self, nuclei: Floats) -> Floats:
        """At the size of nuclei, with about the same power everywhere."""
        fine = blur(nuclei, 1.5 / self._he.mpp) - blur(nuclei, 8 / self._he.mpp)
        return np.asarray(
            fine / np.sqrt(blur(fine**2, 16 / self._he.mpp) + 0.2 * (fine**2).mean() + 1e-12), np.float32
        )


def _as_bytes(nuclei: Floats) -> NDArray[np.uint8]:
    smooth = blur(np.ascontiguousarray(nuclei), 0.8)
    return np.asarray(np.clip(255 * smooth / (np.percentile(smooth, 99.7) + 1e-9), 0, 255), np.uint8)


def _threshold(values: Floats) -> float:
    """Otsu's, on the root of the brightness, so that the few brightest cells don't draw it to themselves. Where
    positives are rare it only halves the background, and is tried again on the brighter half."""
    brighter = values.clip(0)
    while len(brighter) > max(1e-3 * len(values), 20):
        top = float(np.percentile(np.sqrt(brighter), 99.95)) + 1e-9
        levels = (np.minimum(np.sqrt(brighter) / top, 1) * 255).astype(np.uint8)
        threshold = float(((cv2.threshold(levels[None], 0, 1, cv2.THRESH_OTSU)[0] + 1) / 255 * top) ** 2)
        above, below = values[values > threshold], values[values <= threshold]
        if not 0 < len(above) < len(brighter):
            break
        if len(below) > _LEAST_NEGATIVE * len(values) and np.median(above) > _LEAST_CONTRAST * np.percentile(
            below, 75
        ):
            return max(threshold, float(above.mean() + below.mean()) / 2)
        brighter = above
    raise PolystainError(
        "invalid_dataset",
        "no cells stand out in this channel; give the value from which a cell is positive in a column threshold",
    )
