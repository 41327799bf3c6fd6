"""The first step of a slide: find the tissue, screen it, and decide which parts and files to make."""

import time
import uuid
from collections.abc import Sequence

import numpy as np

from polystain import maps
from polystain.geometry import Size
from polystain.inference.networks import Networks
from polystain.options import StainOptions
from polystain.outputs.layers import GLASS, Layer
from polystain.plan import Output, Part, Plan, Tick
from polystain.preview import PANEL_PX
from polystain.report import DeviationReport, FileKind, ModelReport, QcReport
from polystain.screening import screen
from polystain.slides.info import SlideInfo
from polystain.slides.view import View
from polystain.tiling import Tiling
from polystain.tissue import Survey, survey
from polystain.trust.confidence import basis
from polystain.trust.input_qc import judge
from polystain.trust.verdicts import judge_stain, refusal, require_readable
from polystain_models.bundle import Bundle
from polystain_models.errors import PolystainError
from polystain_models.manifest import CELL_PX, Manifest, Stain

SHARED_PART_PX = 2048
WINDOWS_PART_PX = 4096
"""Larger, because a window that crosses a part's border is computed on both sides."""
REJECTED_PARTS = 64
"""A rejected slide's QC map covers at most this many parts, so that the refusal stays quick."""
LEAST_JUDGED_CELLS = 4
"""Less tissue is a speck, from which no stain can be told."""


def make_plan(
    bundle: Bundle,
    screener: Networks,
    slide: SlideInfo,
    view: View,
    options: StainOptions,
    with_he: bool,
    part_px: int | None,
    tick: Tick,
) -> Plan:
    started = time.monotonic()
    manifest = bundle.manifest
    stains = manifest.select(options.stains)
    found = survey(view, tick)
    sample = screen(screener, manifest, stains, view, found)
    require_readable(sample.tally, sampled=True)
    if not sample.tally.tissue:
        raise PolystainError(
            "no_tissue", "only glass was found; check the slide, or the region if one was given"
        )

    faults = sample.tally.shares(sample.tally.faults)
    verdict, reasons = judge(faults, manifest.calibration)
    if verdict == "fail" and sample.tally.tissue < LEAST_JUDGED_CELLS:
        verdict = "warn"
    failed = verdict == "fail"
    reports = [judge_stain(manifest, each, sample.tally, options.qc == "reject", failed) for each in stains]
    delivered = [stain for stain, report in zip(stains, reports, strict=True) if not report.withheld]
    rejection = None if delivered else refusal(reasons if failed else [], reports)

    tiling = Tiling.choose(manifest, options)
    parts = _parts(view.size, found, part_px or (SHARED_PART_PX if tiling.shared else WINDOWS_PART_PX))
    if rejection and len(parts) > REJECTED_PARTS:
        parts = [parts[i] for i in np.linspace(0, len(parts) - 1, REJECTED_PARTS).astype(int)]
        reasons.append("The QC map shows a sample of this slide's tissue.")
    band = manifest.calibration.deviation_band if manifest.calibration else None
    return Plan(
        model=ModelReport(
            name=manifest.name, version=manifest.version, sha256=bundle.sha256, trained=manifest.trained
        ),
        options=options,
        slide=slide,
        mpp=manifest.mpp,
        size=view.size,
        tiling=tiling,
        survey=found,
        calibration=manifest.calibration,
        qc=QcReport(
            verdict=verdict,
            tissue_mm2=round(found.tissue_mm2, 3),
            flagged_fraction=round(sum(faults.values()), 4),
            reasons=tuple(reasons),
            deviation=DeviationReport(tiles=sample.deviations, accepted_band=band)
            if sample.deviations
            else None,
        ),
        stains=tuple(reports),
        outputs=tuple(_outputs(manifest, delivered, view.size, found.glass_rgb, with_he)),
        parts=tuple(parts),
        rejection=rejection,
        study=uuid.uuid4().hex,
        seconds=time.monotonic() - started,
    )


def _parts(size: Size, found: Survey, part_px: int) -> list[Part]:
    parts = (Part(region=each, work=int(found.squares(each).sum())) for each in size.region.split(part_px))
    return [part for part in parts if part.work]


def _outputs(
    manifest: Manifest, stains: Sequence[Stain], size: Size, glass_rgb: tuple[int, int, int], with_he: bool
) -> list[Output]:
    def picture(
        kind: FileKind, stain: str | None, name: str, background: tuple[int, ...], reduction: int = 1
    ) -> Output:
        lossless = kind not in ("stain", "he")
        layer = Layer(
            name=name,
            size=size.reduced(reduction),
            mpp=manifest.mpp * reduction,
            background=background,
            lossless=lossless,
        )
        return Output(
            kind=kind, stain=stain, layer=layer, reduction=reduction, delivered=with_he or kind != "he"
        )

    def cell_map(kind: FileKind, stain: str | None) -> Output:
        name = f"VIRTUAL-{stain}-{kind}" if stain else f"INPUT-{kind}"
        return picture(kind, stain, name, maps.GLASS_RGB if kind == "heatmap" else (GLASS,), CELL_PX)

    outputs = []
    for stain in stains:
        outputs.append(picture("stain", stain.name, f"VIRTUAL-{stain.name}", stain.glass_rgb))
        if basis(manifest, stain):
            outputs += [cell_map(kind, stain.name) for kind in ("confidence", "realism", "heatmap")]
    if manifest.he_discriminator:
        outputs += [cell_map("realism", None), cell_map("heatmap", None)]
    previewed = [factor for factor in (2, 4, 8, 16) if max(size.width, size.height) >= factor * PANEL_PX]
    return [*outputs, picture("he", None, "INPUT-HE", glass_rgb, 1 if with_he else max(previewed, default=1))]
