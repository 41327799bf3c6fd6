"""The first step of a slide: find the tissue, screen it, and decide which parts and files to make."""

import time
import uuid
from collections.abc import Sequence

import numpy as np

from polystain import maps
from polystain.geometry import Size
from polystain.inference.networks import Networks
from polystain.options import StainOptions
from polystain.outputs.filing import filing
from polystain.outputs.layers import GLASS, Layer
from polystain.plan import Output, Part, Plan, Tick
from polystain.positive import MASK_PX
from polystain.preview import PANEL_PX
from polystain.report import DeviationReport, FileKind, ModelReport
from polystain.screening import screen
from polystain.slides.info import SlideInfo
from polystain.slides.view import View
from polystain.tiling import Tiling
from polystain.tissue import USUAL_GLASS_RGB, Survey, survey
from polystain.trust.confidence import basis
from polystain.trust.verdicts import Limits, require_readable, wrong_scale
from polystain_models.bundle import Bundle
from polystain_models.errors import PolystainError
from polystain_models.manifest import CELL_PX, Manifest, Stain, file_stem

REJECTED_PARTS = 64
"""A rejected slide's QC map covers at most this many parts, so that the refusal stays quick."""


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
    lamp_rgb = found.glass_rgb if manifest.corrects_lamp else None
    if lamp_rgb:
        view = View(view.slide, view.mpp, view.region, lamp_rgb)
        found = found.model_copy(update={"glass_rgb": USUAL_GLASS_RGB})
    limits = Limits.of(manifest, stains, options.qc == "reject")
    sample = screen(screener, manifest, stains, limits, view, found)
    require_readable(sample.tally, sampled=True)
    if not sample.tally.tissue:
        raise PolystainError(
            "no_tissue", "only glass was found; check the slide, or the region if one was given"
        )
    if sample.scale != 1:
        limits = limits.model_copy(
            update={"wrong_scale": wrong_scale(slide.require_mpp(), sample.scale, manifest.mpp)}
        )
    qc, reports = limits.verdicts(sample.tally, found.tissue_mm2, sample.margin)
    delivered = [stain for stain, report in zip(stains, reports, strict=True) if not report.withheld]

    tiling = Tiling.choose(manifest, options)
    parts = _parts(view.size, found, part_px or tiling.part_px)
    reasons = qc.reasons
    complete = bool(delivered) or len(parts) <= REJECTED_PARTS
    if not complete:
        parts = [parts[i] for i in np.linspace(0, len(parts) - 1, REJECTED_PARTS).astype(int)]
        reasons += ("The QC map shows a sample of this slide's tissue.",)
    band = manifest.calibration.deviation_band if manifest.calibration else None
    deviation = DeviationReport(tiles=sample.deviations, accepted_band=band) if sample.deviations else None
    return Plan(
        model=ModelReport(
            name=manifest.name, version=manifest.version, sha256=bundle.sha256, trained=manifest.trained
        ),
        options=options.model_copy(update={"stains": tuple(stain.name for stain in stains)}),
        slide=slide,
        mpp=manifest.mpp,
        size=view.size,
        tiling=tiling,
        survey=found,
        limits=limits,
        qc=qc.model_copy(update={"reasons": reasons, "deviation": deviation, "lamp_rgb": lamp_rgb}),
        stains=tuple(reports),
        outputs=tuple(_outputs(manifest, delivered, view.size, found.glass_rgb, with_he)),
        parts=tuple(parts),
        complete=complete,
        study=uuid.uuid4().hex,
        filing=filing(options, view.slide.reader.path),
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
            is_mask=kind == "positive",
        )
        return Output(
            kind=kind, stain=stain, layer=layer, reduction=reduction, delivered=with_he or kind != "he"
        )

    def cell_map(kind: FileKind, stain: str | None) -> Output:
        name = f"VIRTUAL-{file_stem(stain)}-{kind}" if stain else f"INPUT-{kind}"
        return picture(kind, stain, name, maps.GLASS_RGB if kind == "heatmap" else (GLASS,), CELL_PX)

    outputs = []
    for stain in stains:
        outputs.append(picture("stain", stain.name, f"VIRTUAL-{file_stem(stain.name)}", stain.glass_rgb))
        if stain.judged_by == "dab":
            outputs.append(
                picture("positive", stain.name, f"VIRTUAL-{file_stem(stain.name)}-positive", (0,), MASK_PX)
            )
        if basis(manifest, stain):
            outputs += [cell_map(kind, stain.name) for kind in ("confidence", "realism", "heatmap")]
    if manifest.he_discriminator:
        outputs += [cell_map("realism", None), cell_map("heatmap", None)]
    previewed = [factor for factor in (2, 4, 8, 16) if max(size.width, size.height) >= factor * PANEL_PX]
    return [*outputs, picture("he", None, "INPUT-HE", glass_rgb, 1 if with_he else max(previewed, default=1))]
