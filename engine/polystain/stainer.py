"""The library's facade. A slide goes through planning.py, then staining.py part by part, then assembly.py."""

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from polystain.assembly import assemble
from polystain.canvas import plain
from polystain.cohort.entries import Entry, list_entries
from polystain.cohort.run import run_cohort
from polystain.cohort.summary import Outcome
from polystain.concluding import conclude
from polystain.device import choose_device, fastest_dtype
from polystain.inference.networks import Networks
from polystain.options import StainOptions
from polystain.outputs.pyramid import check_format
from polystain.plan import PARTS_AT_ONCE, Part, Plan, Progress, Tick
from polystain.planning import make_plan
from polystain.publishing import draft_folder
from polystain.report import QcReport, Report, StainReport, refusal
from polystain.slides.open import array_slide, open_slide
from polystain.slides.slide import Slide
from polystain.slides.view import View
from polystain.staining import PartStainer
from polystain.threads import Step, side_by_side
from polystain.trust.signals import CellMap, Signal
from polystain.trust.tally import Tally
from polystain_models import catalog
from polystain_models.errors import PolystainError
from polystain_models.manifest import CELL_PX
from polystain_models.networks import integers

_QC_SHARE, _WRITING_SHARE = 0.05, 0.05


@dataclass(frozen=True)
class Examined:
    """A stain with its maps: one value from 0 to 1 per 16 px cell, or None if the model can't give them."""

    image: NDArray[np.uint8]
    confidence: CellMap | None
    realism: CellMap | None
    report: StainReport
    qc: QcReport


class Stainer:
    def __init__(
        self,
        model: str | Path | None = None,
        device: str = "auto",
        *,
        half_precision: bool = True,
        part_px: int | None = None,
    ) -> None:
        """`model` is an installed bundle's name or a bundle's folder; without it, the default. Its networks load
        when first needed. Without `half_precision` they run in float32, and never in 16 bits or in integers."""
        if part_px not in (None, 1024, 2048, 4096):
            raise PolystainError("invalid_field", "part_px: must be 1024, 2048 or 4096")
        self.bundle = catalog.find(model)
        self.device = choose_device(device)
        self._dtype = fastest_dtype(self.device) if half_precision else torch.float32
        self._integers = half_precision and self.device.type == "cpu" and integers.AVAILABLE
        self._part_px = part_px

    def stain(
        self,
        slide: str | Path,
        stains: Sequence[str],
        out: str | Path,
        *,
        progress: Progress = lambda stage, share: None,
        cancel: Callable[[], bool] = lambda: False,
        with_he: bool = False,
        **fields: Any,
    ) -> Report:
        """Stain a slide into the folder `out`, in the stages `qc`, `staining` and `writing`. `fields` are those of
        `StainOptions`. `with_he` also writes the H&E, for the viewer. Once `cancel` returns true, it raises
        `canceled`. Any error leaves `out` as it was, but `qc_rejected`, which leaves the report and the QC map."""
        started = time.monotonic()
        options = StainOptions.parse({"stains": stains} | fields)
        self.bundle.manifest.select(options.stains)

        def report_on(stage: str, start: float, span: float) -> Tick:
            def tick(share: float) -> None:
                if cancel():
                    raise PolystainError("canceled", "the staining was canceled")
                progress(stage, start + span * share)

            return tick

        with open_slide(Path(slide), options.mpp, options.scene) as opened, draft_folder(Path(out)) as draft:
            plan = self.plan(opened, options, with_he, report_on("qc", 0, _QC_SHARE))
            with tempfile.TemporaryDirectory(dir=draft) as scratch:
                files = [Path(scratch) / str(index) for index in range(len(plan.parts))]
                self._stain_parts(
                    opened, plan, files, report_on("staining", _QC_SHARE, 1 - _QC_SHARE - _WRITING_SHARE)
                )
                report = assemble(
                    plan, files, draft, report_on("writing", 1 - _WRITING_SHARE, _WRITING_SHARE), started
                )
        if report.rejection:
            raise PolystainError("qc_rejected", report.rejection)
        return report

    def stain_cohort(
        self,
        inputs: Sequence[str | Path],
        stains: Sequence[str],
        out: str | Path,
        *,
        again: bool = False,
        with_he: bool = False,
        tell: Callable[[str], None] = lambda line: None,
        **fields: Any,
    ) -> list[Outcome]:
        """Stain slides, folders of them and tables of them, each into its own folder under `out`."""
        options = StainOptions.parse({"stains": stains} | fields)
        names = [stain.name for stain in self.bundle.manifest.select(options.stains)]
        entries = list_entries([Path(each) for each in inputs], options, Path(out))

        def make(entry: Entry, folder: Path) -> None:
            self.stain(entry.slide, out=folder, with_he=with_he, **dict(entry.options))

        return run_cohort(entries, names, self.bundle.sha256, Path(out), make, again, tell)

    def plan(
        self, slide: Slide, options: StainOptions, with_he: bool = False, tick: Tick = lambda share: None
    ) -> Plan:
        """Find the tissue and screen it. `with_he` also delivers the H&E as the model saw it."""
        check_format(options.format)
        options.check_slide(slide.info)
        stains = self.bundle.manifest.select(options.stains)
        screener = Networks.load(self.bundle, stains, self.device, self._dtype, True, self._integers)
        view = View(slide, self.bundle.manifest.mpp, options.region)
        return make_plan(self.bundle, screener, slide.info, view, options, with_he, self._part_px, tick)

    def stain_part(
        self, slide: Slide, plan: Plan, index: int, path: Path, tick: Tick = lambda share: None
    ) -> None:
        """Write one part's file, for `assembly.assemble`."""
        self._part_stainer(slide, plan).write(plan.parts[index].region, path, tick)

    def stain_array(
        self, rgb: NDArray[np.uint8], stains: Sequence[str], **fields: Any
    ) -> dict[str, NDArray[np.uint8]]:
        """Stain an (h, w, 3) array. The results are at the model's µm/px, under the names that were given.
        There is no report to say that a stain was withheld, so that raises `qc_rejected`."""
        examined = self.examine_array(rgb, stains, **{"qc": "reject"} | fields)
        return {name: each.image for name, each in examined.items()}

    def examine_array(
        self, rgb: NDArray[np.uint8], stains: Sequence[str], **fields: Any
    ) -> dict[str, Examined]:
        """`stain_array`, with each stain's verdict and maps, which are 0 on glass. So `qc` is `warn` by default."""
        options = StainOptions.parse({"stains": stains, "qc": "warn"} | fields)
        slide = array_slide(rgb, options.mpp)
        plan = self.plan(slide, options)
        _require_delivered(plan.qc, plan.stains)
        chosen, cells = self.bundle.manifest.select(options.stains), plan.size.reduced(CELL_PX)
        images = {stain.name: plain(plan.size.region, stain.glass_rgb) for stain in chosen}
        maps = {
            s.name: np.zeros((2, cells.height, cells.width), np.float32) for s in chosen if s.discriminator
        }
        stainer, tallies = self._part_stainer(slide, plan), []

        def fill(part: Part, note: Tick) -> None:
            canvas = stainer.paint(part.region, note)
            measures, grid = stainer.measure(canvas), part.region.reduced(CELL_PX).slices
            tallies.append(measures.tally)
            for name, image in images.items():
                image[part.region.slices] = canvas.picture(name)
            for name, both in maps.items():
                both[:, *grid] = (
                    np.stack([measures.confidence[name], canvas.maps[Signal(name, "realism")]])
                    * canvas.tissue
                )

        self._each_part(plan, [partial(fill, part) for part in plan.parts], lambda share: None)
        checked, reports = conclude(plan, Tally.total(tallies))
        _require_delivered(checked, reports)
        results = {}
        for report in reports:
            confidence, realism = maps.get(report.name, (None, None))
            results[report.name] = Examined(images[report.name], confidence, realism, report, checked)
        return {name: results[self.bundle.manifest.select([name])[0].name] for name in options.stains}

    def _part_stainer(self, slide: Slide, plan: Plan) -> PartStainer:
        if plan.model.sha256 != self.bundle.sha256:
            raise PolystainError("unknown_model", "this slide was planned with another model")
        manifest = self.bundle.manifest
        stains = manifest.select(stain.name for stain in plan.stains if not stain.withheld)
        networks = Networks.load(self.bundle, stains, self.device, self._dtype, integers=self._integers)
        return PartStainer(manifest, networks, plan.view(slide), plan)

    def _stain_parts(self, slide: Slide, plan: Plan, files: Sequence[Path], tick: Tick) -> None:
        stainer = self._part_stainer(slide, plan)
        steps = [
            partial(stainer.write, part.region, file) for part, file in zip(plan.parts, files, strict=True)
        ]
        self._each_part(plan, steps, tick)

    def _each_part(self, plan: Plan, steps: Sequence[Step], tick: Tick) -> None:
        """The hooks are called from the caller's thread only."""
        threads = PARTS_AT_ONCE[self.device.type] if plan.tiling.shared else 1
        with closing(side_by_side(steps, [part.work for part in plan.parts], threads)) as shares:
            for share in shares:
                tick(share)


def _require_delivered(qc: QcReport, stains: Sequence[StainReport]) -> None:
    if withheld := [stain for stain in stains if stain.withheld]:
        raise PolystainError("qc_rejected", refusal(qc, withheld))
