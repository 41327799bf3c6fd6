"""A result's doubtful and positive areas, each joined across the parts, from an overview of its map."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain import maps
from polystain.outputs.pyramid import overview
from polystain.outputs.regions import Outline
from polystain.plan import Output, Plan
from polystain.report import StainReport
from polystain.trust.confidence import doubtful_below
from polystain_models.manifest import CELL_PX

TRACED_PX = 2048
"""A larger map is traced at this size, so that memory doesn't grow with the slide."""
MOST_DOUBTS, MOST_POSITIVES = 20, 2000
"""For each stain. Nobody reviews more doubts, and QuPath slows down with many more annotations."""
LEAST_DOUBT_PX = 64


def doubtful(plan: Plan, output: Output, stain: StainReport, parts: Sequence[Path]) -> list[Outline]:
    """The worst first: by area, and by how far confidence falls in it."""
    levels = overview(output.layer, parts, TRACED_PX)
    tissue = levels >= maps.LOWEST
    confidence = np.where(
        tissue, (levels - np.float32(maps.LOWEST)) / (maps.HIGHEST - maps.LOWEST), 0
    ).astype(np.float32)
    sums, counts = (cv2.GaussianBlur(each, (0, 0), 1.5) for each in (confidence, tissue.astype(np.float32)))
    low = (sums < doubtful_below(stain.confidence_basis) * counts) & (counts > 0.3)
    joined = cv2.morphologyEx(low.view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    count, numbers, boxes, _ = cv2.connectedComponentsWithStats(joined)
    areas = np.asarray(numbers, np.int32)
    cells = np.bincount(areas[tissue], minlength=count)
    means = np.bincount(areas[tissue], confidence[tissue], count) / np.maximum(cells, 1)
    step_px = CELL_PX * output.layer.size.width / levels.shape[1]
    large = [number for number in range(1, count) if cells[number] * step_px**2 >= LEAST_DOUBT_PX**2]
    found = []
    for number in sorted(large, key=lambda number: cells[number] * (means[number] - 1))[:MOST_DOUBTS]:
        x, y, width, height = boxes[number, :4].tolist()
        area = (areas[y : y + height, x : x + width] == number).view(np.uint8) * np.uint8(255)
        measurements = {
            "confidence": round(float(means[number]), 3),
            "area_mm2": _mm2(plan, cells[number] * step_px**2),
        }
        for _, rings in sorted(_traced(area), key=lambda each: -each[0])[:1]:
            placed = [_in_slide(plan, (ring + np.array([x, y])) * step_px) for ring in rings]
            found.append(Outline("Doubtful", stain.name, stain.verdict, placed, measurements))
    return found


def positive(plan: Plan, output: Output, stain: StainReport, parts: Sequence[Path]) -> list[Outline]:
    """The largest first."""
    shares = overview(output.layer, parts, TRACED_PX)
    step_px = output.reduction * output.layer.size.width / shares.shape[1]
    return [
        Outline(
            "Positive",
            stain.name,
            stain.verdict,
            [_in_slide(plan, ring * step_px) for ring in rings],
            {"area_mm2": _mm2(plan, area * step_px**2)},
        )
        for area, rings in sorted(_traced(shares), key=lambda each: -each[0])[:MOST_POSITIVES]
    ]


def _traced(shares: NDArray[np.uint8]) -> Iterator[tuple[float, list[NDArray[np.float64]]]]:
    """Each area above one half, with its size and its rings. It is doubled first, so that no ring touches itself."""
    doubled = cv2.resize(np.pad(shares, 1), None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR)
    inside = cv2.dilate(cv2.medianBlur((doubled > 127).view(np.uint8), 3), np.ones((2, 2), np.uint8))
    contours, tree = cv2.findContours(inside, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    shapes: dict[int, list[NDArray[np.int32]]] = {}
    for index, contour in enumerate(contours):
        ring, parent = np.asarray(cv2.approxPolyDP(contour, 0.8, True), np.int32), int(tree[0, index, 3])
        if len(ring) > 2 and (parent < 0 or parent in shapes):
            shapes.setdefault(index if parent < 0 else parent, []).append(ring)
    for edge, *holes in shapes.values():
        area = cv2.contourArea(edge) - sum(map(cv2.contourArea, holes))
        yield area / 4, [ring[:, 0] / 2 - 1 for ring in (edge, *holes)]


def _in_slide(plan: Plan, points: NDArray[np.float64]) -> NDArray[np.float64]:
    """From the model plane."""
    region = plan.slide.require_inside(plan.options.region)
    sides = np.array([region.width, region.height])
    return np.asarray(
        (points * sides / (plan.size.width, plan.size.height)).clip(0, sides) + np.array([region.x, region.y])
    )


def _mm2(plan: Plan, area_px: float) -> float:
    return round(float(area_px) * plan.mpp**2 / 1e6, 6)
