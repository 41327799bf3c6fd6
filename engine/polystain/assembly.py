"""The last step: from the parts' tiles to the result files and report.json. Free of torch."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from polystain.concluding import conclude
from polystain.findings import Findings
from polystain.outputs.parts import open_part, read_note
from polystain.outputs.pyramid import overview, write_layer
from polystain.outputs.regions import write_geojson
from polystain.plan import Output, Plan, Tick
from polystain.preview import PANEL_PX, Panels, write_preview
from polystain.report import REPORT_FILE, FileKind, FileReport, QcReport, Report, StainReport, TilingReport
from polystain.threads import Step, side_by_side
from polystain.trust.tally import Tally

PREVIEW_FILE = "VIRTUAL-preview.png"
REGIONS_FILE = "VIRTUAL-doubtful.geojson"
MOST_DOUBTS = 2000
"""Per stain, the least confident. QuPath slows down with many more annotations."""
WRITING_THREADS = 4

Item = TypeVar("Item")


def assemble(
    plan: Plan,
    parts: Sequence[Path],
    folder: Path,
    tick: Tick = lambda share: None,
    started: float | None = None,
) -> Report:
    """`parts` are the files of `plan.parts`. The total time counts from `started`, a reading of
    `time.monotonic`; without it, it is the sum of the steps, wherever they ran."""
    began = time.monotonic()
    findings = [Findings.model_validate_json(read_note(part)) for part in parts]
    qc, stains = conclude(plan, Tally.total([each.tally for each in findings]))
    means = [stain.name for stain in stains if stain.mean_confidence is not None]

    closest = parts[max(range(len(parts)), key=lambda index: findings[index].close_up_merit)]
    folder.mkdir(parents=True, exist_ok=True)
    files = _write_pictures(plan, parts, closest, qc, stains, folder, tick)
    if means:
        doubts = sorted(
            (doubt for each in findings for doubt in each.doubts), key=lambda doubt: doubt.confidence
        )
        worst = [doubt for name in means for doubt in [d for d in doubts if d.stain == name][:MOST_DOUBTS]]
        write_geojson(folder / REGIONS_FILE, worst)
        files.append(_describe(folder / REGIONS_FILE, "regions"))

    ended = time.monotonic()
    seconds = {
        "qc": plan.seconds,
        "staining": sum(each.seconds for each in findings),
        "writing": ended - began,
    }
    if started is not None:  # parts ran side by side
        seconds["staining"] = began - started - plan.seconds
    seconds["total"] = sum(seconds.values())
    report = Report(
        model=plan.model,
        slide=plan.slide,
        region=plan.options.region,
        tiling=TilingReport(
            window=plan.tiling.window_px, overlap=round(plan.tiling.overlap, 2), shared=plan.tiling.shared
        ),
        qc=qc,
        stains=stains,
        files=tuple(files),
        seconds={step: round(value, 2) for step, value in seconds.items()},
    )
    (folder / REPORT_FILE).write_text(report.model_dump_json(indent=2) + "\n", "utf-8")
    return report


def _write_pictures(
    plan: Plan,
    parts: Sequence[Path],
    closest: Path,
    qc: QcReport,
    stains: tuple[StainReport, ...],
    folder: Path,
    tick: Tick,
) -> list[FileReport]:
    """The pyramids and the preview, several at a time."""
    withheld = {stain.name for stain in stains if stain.withheld}
    kept = [output for output in plan.outputs if output.stain not in withheld]
    outputs = [output for output in kept if output.delivered]
    written: dict[str, list[FileReport]] = {}

    def pyramid(output: Output, note: Tick) -> None:
        written[output.layer.name] = _write(plan, output, _noted(parts, note), folder)

    def preview(note: Tick) -> None:
        shown = [output for output in kept if output.kind in ("he", "stain", "heatmap")]
        panels: Panels = {
            (output.kind, output.stain): overview(output.layer, parts, PANEL_PX)
            for output in _noted(shown, note)
        }
        with open_part(closest) as part:
            close_ups = {each.stain: part.close_up(each.layer) for each in shown if each.kind != "heatmap"}
        write_preview(folder / PREVIEW_FILE, plan.size, plan.mpp, panels, close_ups, qc, stains)

    steps: list[Step] = [preview, *(partial(pyramid, output) for output in outputs)]
    with closing(side_by_side(steps, [1] * len(steps), WRITING_THREADS)) as shares:
        for share, _ in groupby(shares):  # a worker takes a tick as a sign of life, so a hang must give none
            tick(share)
    files = [file for output in outputs for file in written[output.layer.name]]
    return [*files, _describe(folder / PREVIEW_FILE, "preview")]


def _noted(items: Sequence[Item], note: Tick) -> Iterator[Item]:
    for index, item in enumerate(items):
        note(index / len(items))
        yield item


def _write(plan: Plan, output: Output, parts: Iterator[Path], folder: Path) -> list[FileReport]:
    model, format = plan.model, plan.options.format
    provenance = {"model": model.name, "version": model.version, "sha256": model.sha256, "kind": output.kind}
    provenance |= {"stain": output.stain} if output.stain else {}
    if format == "dicom":
        provenance["study"] = plan.study
        format = "dicom" if output.kind == "stain" else "tiff"
    paths = write_layer(output.layer, parts, folder, format, provenance)
    return [
        _describe(path, output.kind, output.stain, output.layer.mpp * 2**level)
        for level, path in enumerate(paths)
    ]


def _describe(path: Path, kind: FileKind, stain: str | None = None, mpp: float | None = None) -> FileReport:
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return FileReport(
        name=path.name, kind=kind, stain=stain, bytes=path.stat().st_size, sha256=digest, mpp=mpp
    )
