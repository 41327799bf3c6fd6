"""Which stains are delivered. A wrong stain looks as good as a right one, so a doubtful one is withheld."""

from collections.abc import Sequence
from typing import Self

from polystain.report import Cause, QcReport, StainReport
from polystain.trust.confidence import basis
from polystain.trust.input_qc import NOT_HE, TOLERATED, excess, judge
from polystain.trust.tally import Tally
from polystain_models.calibration import InputCalibration
from polystain_models.errors import PolystainError
from polystain_models.manifest import Manifest, Stain, StainKind, Standing
from polystain_models.schema import Record

UNREADABLE_LIMIT = 0.1
LEAST_JUDGED_CELLS = 4
"""Less tissue is a speck, from which no stain can be told."""


class StainLimits(Record):
    name: str
    kind: StainKind
    is_marker: bool
    unfamiliar_share: float | None
    confidence_basis: tuple[str, ...]
    against_baselines: Standing | None


class Limits(Record):
    """All that a verdict needs beside the counts, so that the sample and the whole tissue are judged alike."""

    calibration: InputCalibration | None
    stains: tuple[StainLimits, ...]
    enforce: bool
    wrong_scale: str | None = None
    """What the sample showed to be wrong with the µm/px."""

    @classmethod
    def of(cls, manifest: Manifest, stains: Sequence[Stain], enforce: bool) -> Self:
        limits = (
            StainLimits(
                name=stain.name,
                kind=stain.kind,
                is_marker=stain.is_marker,
                unfamiliar_share=stain.calibration.unfamiliar_share if stain.calibration else None,
                confidence_basis=basis(manifest, stain),
                against_baselines=stain.against_baselines,
            )
            for stain in stains
        )
        return cls(calibration=manifest.calibration, stains=tuple(limits), enforce=enforce)

    def passed_by(self, tally: Tally) -> bool:
        """Whether these counts lie beyond any limit that withholds a stain."""
        faulty = self.calibration and excess(tally.shares(tally.faults), self.calibration) > 0
        return bool(faulty or any(self._unfamiliar(stain, tally, 0) for stain in self.stains))

    def verdicts(
        self, tally: Tally, tissue_mm2: float, margin: float = 0
    ) -> tuple[QcReport, list[StainReport]]:
        """A sample has a `margin`: it decides only what it shows by that much of the tissue."""
        faults = tally.shares(tally.faults)
        verdict, reasons = judge(faults, self.calibration, margin)
        if verdict == "fail" and tally.tissue < LEAST_JUDGED_CELLS:
            verdict = "warn"
        if tally.unreadable:
            verdict = "warn" if verdict == "pass" else verdict
            reasons.append(
                f"{tally.unreadable_share:.1%} of the tissue could not be decoded, and is grey and not stained: "
                "copy or scan the slide again."
            )
        qc = QcReport(
            verdict=verdict,
            tissue_mm2=round(tissue_mm2, 3),
            flagged_fraction=round(sum(faults.values()), 4),
            unreadable_fraction=round(tally.unreadable_share, 6),
            reasons=tuple(reasons),
        )
        return qc, [self._stain(stain, tally, margin, verdict == "fail") for stain in self.stains]

    def _stain(self, stain: StainLimits, tally: Tally, margin: float, input_failed: bool) -> StainReport:
        found: tuple[Cause, str] | None
        # On another stain, or a faded one, the size of cells can't be told. But a wrong scale can look like blur.
        faults = tally.shares(tally.faults)
        if (
            self.wrong_scale
            and not (input_failed and faults.get(NOT_HE, 0) > 0.25)
            and faults.get(TOLERATED, 0) < 0.5
        ):
            found = "scale", self.wrong_scale
        elif input_failed:
            found = "qc", "The slide failed input QC."
        elif stain.against_baselines == "no better":
            found = (
                "model",
                (
                    f"The model is the cause: on held-out tissue its {stain.name} was no better than a colour map or "
                    "no stain at all. Train it on more cases, or use another model."
                ),
            )
        else:
            found = self._unfamiliar(stain, tally, margin)
        checked = stain.unfamiliar_share is not None and stain.against_baselines != "untested"
        share = tally.shares(tally.unfamiliar).get(stain.name)
        return StainReport(
            name=stain.name,
            kind=stain.kind,
            verdict="unfamiliar" if found else "ok" if checked else "unchecked",
            withheld=self.enforce and bool(found),
            cause=found[0] if found else None,
            reason=found[1] if found else None,
            unfamiliar_fraction=None if share is None else round(share, 4),
            mean_confidence=None,
            confidence_basis=stain.confidence_basis,
        )

    def _unfamiliar(self, stain: StainLimits, tally: Tally, margin: float) -> tuple[Cause, str] | None:
        share = tally.shares(tally.unfamiliar).get(stain.name, 0)
        off_colour = tally.shares(tally.faults).get(TOLERATED, 0)
        strange = stain.unfamiliar_share is not None and share > stain.unfamiliar_share + margin
        if (strange and off_colour > share / 2) or (
            self.calibration and off_colour > self.calibration.colour_share + margin
        ):
            return "colour", (
                f"The colour is the cause: {off_colour:.0%} of the tissue is far paler or darker than the H&E that "
                f"{stain.name} learned from. Restain or rescan the slide, or adapt the model to your lab."
            )
        if not strange:
            return None
        finding = (
            f"on {share:.0%} of it, the model can't tell from the H&E whether {stain.name} is positive"
            if stain.is_marker
            else f"{share:.0%} of it is unlike any that {stain.name} learned from"
        )
        return "tissue", (
            f"The tissue is the cause: {finding}. Order the real stain, choose a region of other tissue, "
            "or train the model on cases like this one."
        )


def wrong_scale(stated_mpp: float, scale: float, model_mpp: float) -> str:
    if (
        scale < 1 and stated_mpp > 1.4 * model_mpp
    ):  # an enlarged scan looks the same whether that is its µm/px or not
        return (
            f"The scale is the cause: at {stated_mpp:.3g} µm/px the scan is too coarse to show its cells. "
            f"Scan it at {model_mpp:g} µm/px or finer. If it was, give the scanner's value with --mpp or the field mpp."
        )
    return (
        f"The scale is the cause: the cells look about {'half' if scale > 1 else 'twice'} their size at "
        f"{stated_mpp:.3g} µm/px, so the slide is probably nearer {stated_mpp * scale:.3g}. "
        "Look up the scanner's value, and give it with --mpp or the field mpp."
    )


def require_readable(tally: Tally, sampled: bool) -> None:
    """One damaged tile can fill much of a small sample, so a sample must be mostly unreadable to refuse."""
    if tally.unreadable_share > (0.5 if sampled else UNREADABLE_LIMIT):
        raise PolystainError(
            "slide_corrupt",
            f"{tally.unreadable_share:.0%} of the tissue can't be decoded (the limit is {UNREADABLE_LIMIT:.0%}); "
            "copy or scan the slide again",
        )
