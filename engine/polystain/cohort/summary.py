"""cohort.csv: a row for each slide."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from polystain.cohort.entries import Entry
from polystain.outputs.atomic import atomic
from polystain.report import Report
from polystain.tables import Cell, write_table
from polystain_models.errors import PolystainError

_OF_A_STAIN = ("verdict", "withheld", "mean_confidence", "positive_mm2", "positive_fraction")


@dataclass(frozen=True)
class Outcome:
    entry: Entry
    report: Report | None = None
    error: PolystainError | None = None
    """Beside a report, it is `qc_rejected`."""
    skipped: bool = False
    """Whether an earlier run had made it."""

    @property
    def pending(self) -> bool:
        return not (self.report or self.error)


def write_summary(path: Path, stains: Sequence[str], outcomes: Sequence[Outcome]) -> None:
    headings = ["id", "slide", "error", "detail", "qc", "tissue_mm2", "model", "fingerprint"]
    headings += [f"virtual_{stain}_{column}" for stain in stains for column in _OF_A_STAIN]
    with atomic(path) as temporary:
        temporary.write_bytes(write_table(headings, (_row(each, stains, len(headings)) for each in outcomes)))


def _row(outcome: Outcome, stains: Sequence[str], width: int) -> list[Cell]:
    entry, report, error = outcome.entry, outcome.report, outcome.error
    row: list[Cell] = [_text(entry.id), _text(str(entry.slide))]
    row += [error.code, error.detail] if error else ["pending" if outcome.pending else "", ""]
    if report:
        model, made = report.model, {stain.name: stain for stain in report.stains}
        row += [
            report.qc.verdict,
            report.qc.tissue_mm2,
            f"{model.name}@{model.version}",
            report.slide.fingerprint,
        ]
        for stain in map(made.__getitem__, stains):
            row += [
                stain.verdict,
                "yes" if stain.withheld else "no",
                *(getattr(stain, name) for name in _OF_A_STAIN[2:]),
            ]
    return row + [None] * (width - len(row))


def _text(path: str) -> str:
    """A file's name need not be UTF-8."""
    return path.encode(errors="replace").decode()
