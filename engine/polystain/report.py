"""report.json: what was made, from what, and how far to trust it. It holds geometry only, never a name."""

from collections.abc import Sequence
from typing import Literal

from polystain.geometry import Region
from polystain.slides.info import SlideInfo
from polystain_models.manifest import StainKind
from polystain_models.schema import Record

REPORT_FILE = "report.json"

FileKind = Literal["stain", "confidence", "realism", "heatmap", "he", "preview", "regions"]
Cause = Literal["tissue", "colour", "scale", "qc"]


class ModelReport(Record):
    name: str
    version: str
    sha256: str
    trained: bool


class TilingReport(Record):
    window: int
    overlap: float
    shared: bool


class DeviationReport(Record):
    """The multi-staining paper's QC statistic: the standard deviation of each sampled tile's realism map."""

    tiles: tuple[float, ...]
    accepted_band: tuple[float, float] | None


class QcReport(Record):
    verdict: Literal["pass", "warn", "fail"]
    tissue_mm2: float
    flagged_fraction: float
    unreadable_fraction: float = 0.0
    reasons: tuple[str, ...]
    deviation: DeviationReport | None = None
    lamp_rgb: tuple[int, int, int] | None = None
    """The colour of the glass, where the slide was corrected for it."""


class StainReport(Record):
    name: str
    kind: StainKind
    verdict: Literal["ok", "unfamiliar", "unchecked"]
    withheld: bool
    cause: Cause | None = None
    reason: str | None = None
    unfamiliar_fraction: float | None = None
    mean_confidence: float | None
    confidence_basis: tuple[str, ...]


class FileReport(Record):
    name: str
    kind: FileKind
    stain: str | None
    bytes: int
    sha256: str
    mpp: float | None


class Report(Record):
    synthetic: Literal[True] = True
    model: ModelReport
    slide: SlideInfo
    region: Region | None = None
    tiling: TilingReport
    qc: QcReport
    stains: tuple[StainReport, ...]
    files: tuple[FileReport, ...]
    seconds: dict[str, float]

    @property
    def rejection(self) -> str | None:
        """If every stain is withheld: the detail of the `qc_rejected` error that the job ends with."""
        return refusal(self.qc, self.stains) if all(stain.withheld for stain in self.stains) else None


def refusal(qc: QcReport, withheld: Sequence[StainReport]) -> str:
    names: dict[str | None, list[str]] = {}
    for stain in withheld:
        if stain.cause != "qc":
            names.setdefault(stain.reason, []).append(stain.name)
    reasons = [
        f"{' and '.join(each)} {'are' if each[1:] else 'is'} withheld. {reason}"
        for reason, each in names.items()
    ]
    faults = qc.reasons if qc.verdict == "fail" else ()
    return " ".join([*reasons, *faults, "Set qc to warn to get the stains all the same."])
