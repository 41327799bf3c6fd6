"""The second step: one part, from the slide's pixels to a file of compressed tiles."""

import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from polystain import maps
from polystain.canvas import Canvas
from polystain.findings import Findings
from polystain.geometry import Region
from polystain.inference.blocks import SharedRoute, blocks_of
from polystain.inference.networks import Networks
from polystain.inference.windows import WindowRoute
from polystain.outputs.parts import PartWriter
from polystain.plan import Output, Plan, Tick
from polystain.positive import MASK_PX
from polystain.preview import telling_place
from polystain.slides.view import View
from polystain.trust.confidence import confidence
from polystain.trust.input_qc import quality
from polystain.trust.signals import CellMap, Signal
from polystain.trust.tally import Tally
from polystain_models.manifest import CELL_PX, Manifest


@dataclass(frozen=True)
class Measures:
    """Of one part, by stain."""

    confidence: dict[str, CellMap]
    positive: dict[str, NDArray[np.bool_]]
    tally: Tally


class PartStainer:
    def __init__(self, manifest: Manifest, networks: Networks, view: View, plan: Plan) -> None:
        self._manifest, self._plan = manifest, plan
        self._stains = manifest.select(stain.name for stain in networks.stains)
        # Without stains, only the discriminator's map is wanted, and no blend is worth six times its cost.
        shared = plan.tiling.shared or (not self._stains and manifest.halo_px is not None)
        self._route = (SharedRoute if shared else WindowRoute)(networks, view, plan.tiling)

    def paint(self, part: Region, tick: Tick) -> Canvas:
        route, survey = self._route, self._plan.survey
        canvas, likely = Canvas(part, self._stains, survey.glass_rgb, route.margin_px), survey.squares(part)
        for _ in route.lanes.map(
            partial(canvas.load, route.view), blocks_of(canvas.region, likely, route.margin_px)
        ):
            pass
        # The survey is generous, so a tenth of its squares turn out to be glass. The maps need one pass at least.
        drawn = canvas.drawn_squares()
        with closing(
            route.run(canvas.region, drawn if drawn.any() else likely, canvas.he, canvas.paint)
        ) as shares:
            for share in shares:
                tick(share)
        return canvas

    def confidences(self, canvas: Canvas) -> dict[str, CellMap]:
        reports = {report.name: report for report in self._plan.stains}
        return {
            stain.name: confidence(
                self._manifest, stain, canvas.maps, reports[stain.name].verdict == "unfamiliar"
            )
            for stain in self._stains
            if reports[stain.name].confidence_basis
        }

    def measure(self, canvas: Canvas) -> Measures:
        sure = self.confidences(canvas)
        masks = canvas.positive()
        sums = {
            "confidence": {name: float(values[canvas.tissue].sum()) for name, values in sure.items()},
            "positive": {
                name: np.count_nonzero(mask) * (MASK_PX / CELL_PX) ** 2 for name, mask in masks.items()
            },
        }
        tally = Tally.of(self._manifest, self._stains, canvas.maps, canvas.tissue, canvas.unreadable)
        return Measures(sure, masks, tally.model_copy(update=sums))

    def write(self, part: Region, path: Path, tick: Tick) -> None:
        started = time.monotonic()
        canvas = self.paint(part, tick)
        measures = self.measure(canvas)
        place, merit = telling_place(canvas.tissue, next(iter(measures.positive.values()), None))
        with PartWriter(path) as writer:

            def add(output: Output) -> None:
                writer.add(
                    output.layer, part.reduced(output.reduction), self._pixels(output, canvas, measures)
                )
                if output.kind in ("stain", "he"):
                    writer.close_up(
                        output.layer, np.ascontiguousarray(canvas.picture(output.stain)[place.slices])
                    )

            for _ in self._route.lanes.map(add, self._plan.outputs):
                pass
            findings = Findings(
                tally=measures.tally, close_up_merit=merit, seconds=time.monotonic() - started
            )
            writer.note(findings.model_dump_json().encode())

    def _pixels(self, output: Output, canvas: Canvas, measures: Measures) -> NDArray[np.uint8]:
        if output.kind in ("stain", "he"):
            picture = canvas.picture(output.stain)
            for _ in range(output.reduction.bit_length() - 1):  # OpenCV halves far faster than it reduces
                picture = output.layer.halve(picture)
            return picture
        if output.kind == "positive" and output.stain:
            inside = canvas.part.size.reduced(MASK_PX).region
            return measures.positive[output.stain][inside.slices].view(np.uint8) * np.uint8(255)
        if output.kind == "realism":
            values = canvas.maps[Signal(output.stain, "realism")]
        else:
            values = (
                measures.confidence[output.stain]
                if output.stain
                else quality(canvas.maps, self._plan.limits.calibration)
            )
        levels = maps.encode(values, canvas.tissue, canvas.unreadable)
        return maps.colour(levels) if output.kind == "heatmap" else levels
