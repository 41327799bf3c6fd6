"""report.json: what was made, from what, and how far to trust it. It holds geometry only, never a name."""

from typing import Literal

from polystain.geometry import Region
from polystain.slides.info import SlideInfo
from polystain_models.manifest import StainKind
from polystain_models.schema import Record

REPORT_FILE = "report.json"

FileKind = Literal["stain", "confidence", "realism", "heatmap", "he", "preview", "regions"]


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


class StainReport(Record):
    name: str
    kind: StainKind
    verdict: Literal["ok", "unfamiliar", "unchecked"]
    withheld: bool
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
