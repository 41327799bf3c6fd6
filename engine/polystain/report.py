"""report.json: what was made, from what, and how far to trust it. It holds geometry only, never a name."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from polystain.geometry import Region
from polystain.slides.info import SlideInfo
from polystain_models.manifest import StainKind
from polystain_models.schema import Written

REPORT_FILE = "report.json"

FileKind = Literal["stain", "confidence", "realism", "heatmap", "positive", "he", "preview", "regions"]
Cause = Literal["tissue", "colour", "scale", "qc", "model"]


class Software(Written):
    name: str
    """Always `polystain`."""
    version: str
    """The release that made the result."""


class ModelReport(Written):
    name: str
    """The bundle's."""
    version: str
    """The bundle's."""
    sha256: str
    """Identifies every weight and threshold."""
    trained: bool
    """False for random weights, whose pictures mean nothing."""


class TilingReport(Written):
    window: int
    """The side of a window, in the model's pixels."""
    overlap: float
    """Of neighbouring windows."""
    shared: bool
    """Whether the windows shared their work."""


class DeviationReport(Written):
    """The multi-staining paper's QC statistic. It decides nothing."""

    tiles: tuple[float, ...]
    """The standard deviation of each sampled tile's realism map."""
    accepted_band: tuple[float, float] | None
    """Holds 95% of clean tiles."""


class QcReport(Written):
    verdict: Literal["pass", "warn", "fail"]
    """Whether the slide is clean H&E. `fail` withholds every stain, unless `qc` was `warn`."""
    tissue_mm2: float
    """The area of the tissue."""
    flagged_fraction: float
    """The share of the tissue that has a fault, such as blur or ink."""
    unreadable_fraction: float = 0.0
    """The share of the tissue that could not be decoded."""
    reasons: tuple[str, ...]
    """Each fault, and what to do about it."""
    deviation: DeviationReport | None = None
    """Null for a model without input QC."""
    lamp_rgb: tuple[int, int, int] | None = None
    """The colour of the glass, where the slide was corrected for it."""


class StainReport(Written):
    name: str
    """As the model spells it."""
    kind: StainKind
    """An antibody's stain is drawn as DAB, and has a positive area."""
    verdict: Literal["ok", "unfamiliar", "unchecked"]
    """`unfamiliar`: don't trust it on this slide. `unchecked`: its model has no way to tell."""
    withheld: bool
    """Whether its files were left out because of the verdict."""
    cause: Cause | None = None
    """Why the verdict is not `ok`."""
    reason: str | None = None
    """The cause in words, and what to do."""
    unfamiliar_fraction: float | None = None
    """The share of the tissue on which the stain can't be trusted."""
    mean_confidence: float | None
    """Over the tissue, from 0 to 1."""
    confidence_basis: tuple[str, ...]
    """The signals behind its confidence. Only with `predicted_error` is that the chance of being right."""
    positive_mm2: float | None = None
    """For an antibody drawn as DAB: the area that the virtual stain shows as positive."""
    positive_fraction: float | None = None
    """That area's share of the tissue."""


class FileReport(Written):
    name: str
    """Never derived from the slide's name."""
    kind: FileKind
    """What it shows."""
    stain: str | None
    """Null for a file about the H&E, or about all stains."""
    bytes: int
    """Its size."""
    sha256: str
    """Of its content."""
    mpp: float | None
    """Its µm/px, if it is an image of the slide."""


class Report(Written):
    synthetic: Literal[True] = True
    """Every stain is computed from the H&E, and none is for diagnosis."""
    software: Software | None = None
    """Null in results of release 0.1.0, as are `created_at` and `options`."""
    created_at: datetime | None = None
    """When the result was made."""
    model: ModelReport
    """What made the stains."""
    options: dict[str, Any] | None = None
    """What was asked for."""
    slide: SlideInfo
    """What they were made from."""
    region: Region | None = None
    """The part of the slide that was stained, in its full-resolution pixels. Null for all of it."""
    tiling: TilingReport
    """How the windows were blended."""
    qc: QcReport
    """The verdict on the H&E."""
    stains: tuple[StainReport, ...]
    """The verdict on each stain that was asked for."""
    files: tuple[FileReport, ...]
    """All but this report."""
    seconds: dict[str, float]
    """What each step took."""

    @classmethod
    def read(cls, folder: Path) -> Report | None:
        """None if the folder holds no report of ours."""
        try:
            return cls.model_validate_json((folder / REPORT_FILE).read_bytes())
        except OSError, ValueError:
            return None

    @property
    def source(self) -> tuple[str | None, int]:
        """What it was made from: the slide's fingerprint, and the scene."""
        return self.slide.fingerprint, self.slide.scene or 1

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
