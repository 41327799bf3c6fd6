"""Which stains are delivered. A blank antibody stain reads as "negative", so a doubtful one is withheld."""

from collections.abc import Sequence

from polystain.report import StainReport
from polystain.trust.confidence import basis
from polystain.trust.tally import Tally
from polystain_models.errors import PolystainError
from polystain_models.manifest import Manifest, Stain

UNREADABLE_LIMIT = 0.1
_OVERRIDE = "Set qc to warn to get the stains all the same."


def unfamiliarity(stain: Stain, sample: Tally) -> tuple[float | None, float | None]:
    """The unfamiliar share of the tissue, and the stain's limit on it."""
    limit = stain.calibration.unfamiliar_share if stain.calibration else None
    return sample.shares(sample.unfamiliar).get(stain.name), limit


def judge_stain(
    manifest: Manifest, stain: Stain, sample: Tally, enforce: bool, input_failed: bool
) -> StainReport:
    share, limit = unfamiliarity(stain, sample)
    unfamiliar = limit is not None and share is not None and share > limit
    reason = None
    if unfamiliar:
        reason = f"{share:.0%} of the tissue is unlike any that {stain.name} was trained on"
        reason += ", so a negative result would mean nothing." if stain.kind == "antibody" else "."
    elif input_failed:
        reason = "The slide failed input QC."
    return StainReport(
        name=stain.name,
        kind=stain.kind,
        verdict="unchecked" if limit is None else "unfamiliar" if unfamiliar else "ok",
        withheld=enforce and (input_failed or (unfamiliar and stain.kind == "antibody")),
        reason=reason,
        unfamiliar_fraction=None if share is None else round(share, 4),
        mean_confidence=None,
        confidence_basis=basis(manifest, stain),
    )


def refusal(input_reasons: Sequence[str], withheld: Sequence[StainReport]) -> str:
    """The detail of a `qc_rejected` error. `input_reasons` is empty unless the slide failed input QC."""
    reasons = input_reasons or [f"{stain.name} is withheld: {stain.reason}" for stain in withheld]
    return " ".join([*reasons, _OVERRIDE])


def require_readable(tally: Tally, sampled: bool) -> None:
    """One damaged tile can fill much of a small sample, so a sample must be mostly unreadable to refuse."""
    if tally.unreadable_share > (0.5 if sampled else UNREADABLE_LIMIT):
        raise PolystainError(
            "slide_corrupt",
            f"{tally.unreadable_share:.0%} of the tissue can't be decoded (the limit is {UNREADABLE_LIMIT:.0%}); "
            "copy or scan the slide again",
        )
