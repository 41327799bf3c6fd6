"""The last step: from the parts' tiles to the result files and report.json. Free of torch."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

from polystain import outlines
from polystain.concluding import conclude
from polystain.findings import Findings
from polystain.outputs.parts import open_part, read_note
from polystain.outputs.pyramid import overview, write_layer
from polystain.outputs.regions import write_geojson
from polystain.plan import Output, Plan, Tick
from polystain.preview import PANEL_PX, Panels, write_preview
from polystain.report import (
    REPORT_FILE,
    FileKind,
    FileReport,
    QcReport,
    Report,
    Software,
    StainReport,
    TilingReport,
)
from polystain.threads import Step, side_by_side
from polystain.trust.tally import Tally

PREVIEW_FILE = "VIRTUAL-preview.png"
REGIONS_FILE = "VIRTUAL-doubtful.geojson"
WRITING_THREADS = 4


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
    closest = parts[max(range(len(parts)), key=lambda index: findings[index].close_up_merit)]
    folder.mkdir(parents=True, exist_ok=True)
    files = _write_files(plan, parts, closest, qc, stains, folder, tick)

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
        software=Software(name="polystain", version=version("polystain")),
        created_at=datetime.now(UTC).replace(microsecond=0),
        options=plan.options.for_report(),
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


def _write_files(
    plan: Plan,
    parts: Sequence[Path],
    closest: Path,
    qc: QcReport,
    stains: tuple[StainReport, ...],
    folder: Path,
    tick: Tick,
) -> list[FileReport]:
    """The pyramids, the preview and the outlines, several at a time."""
    delivered = {stain.name: stain for stain in stains if not stain.withheld}
    kept = [output for output in plan.outputs if output.stain is None or output.stain in delivered]

    def pyramid(output: Output, note: Tick) -> list[FileReport]:
        facts = _provenance(plan, output, qc, delivered.get(output.stain or ""))
        return _write(plan, output, facts, _noted(parts, note), folder)

    def preview(note: Tick) -> list[FileReport]:
        shown = [output for output in kept if output.kind in ("he", "stain", "heatmap")]
        panels: Panels = {
            (each.kind, each.stain): overview(each.layer, parts, PANEL_PX) for each in _noted(shown, note)
        }
        with open_part(closest) as part:
            close_ups = {each.stain: part.close_up(each.layer) for each in shown if each.kind != "heatmap"}
        write_preview(folder / PREVIEW_FILE, plan.size, plan.mpp, panels, close_ups, qc, stains)
        return [_describe(folder / PREVIEW_FILE, "preview")]

    def regions(note: Tick) -> list[FileReport]:
        files, doubts = [], []
        for output in _noted([each for each in kept if each.kind in ("confidence", "positive")], note):
            stain = delivered[str(output.stain)]
            if output.kind == "confidence":
                doubts += outlines.doubtful(plan, output, stain, parts)
            else:
                path = folder / f"{output.layer.name}.geojson"
                write_geojson(path, outlines.positive(plan, output, stain, parts))
                files.append(_describe(path, "regions", stain.name))
        if any(each.kind == "confidence" for each in kept):
            write_geojson(folder / REGIONS_FILE, doubts)
            files.insert(0, _describe(folder / REGIONS_FILE, "regions"))
        return files

    writers: list[Callable[[Tick], list[FileReport]]] = [
        *(partial(pyramid, output) for output in kept if output.delivered),
        preview,
        regions,
    ]
    written: list[list[FileReport]] = [[] for _ in writers]

    def step(index: int, note: Tick) -> None:
        written[index] = writers[index](note)

    steps: list[Step] = [partial(step, index) for index in reversed(range(len(writers)))]
    with closing(side_by_side(steps, [1] * len(steps), WRITING_THREADS)) as shares:
        for share, _ in groupby(shares):  # a worker takes a tick as a sign of life, so a hang must give none
            tick(share)
    return [file for files in written for file in files]


def _provenance(plan: Plan, output: Output, qc: QcReport, stain: StainReport | None) -> dict[str, str]:
    """A file is passed on without its report, so it carries its own verdict."""
    model = plan.model
    facts = {"model": model.name, "version": model.version, "sha256": model.sha256, "kind": output.kind}
    facts |= {"stain": stain.name, "verdict": stain.verdict} if stain else {}
    facts |= {"reason": stain.reason} if stain and stain.reason else {}
    return facts | {"qc": qc.verdict, "slide": plan.slide.fingerprint or "", "software": version("polystain")}


def _noted[Item](items: Sequence[Item], note: Tick) -> Iterator[Item]:
    for index, item in enumerate(items):
        note(index / len(items))
        yield item


def _write(
    plan: Plan, output: Output, provenance: dict[str, str], parts: Iterator[Path], folder: Path
) -> list[FileReport]:
    format = plan.options.format
    if format == "dicom":
        provenance["study"] = plan.study
        format = "dicom" if output.kind == "stain" else "tiff"
    paths = write_layer(output.layer, parts, folder, format, provenance, plan.filing)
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
