"""Is this H&E fit to be stained? Judged from the H&E discriminator's maps."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from polystain.trust.signals import INPUT_FAULTS, INPUT_REALISM, CellMap, CellMaps
from polystain_models.calibration import FAULTS, InputCalibration
from polystain_models.manifest import CELL_PX, WHITE

Verdict = Literal["pass", "warn", "fail"]

UNNAMED = "unlike_he"
"""The only fault that a discriminator without fault outputs can report."""
NOT_HE = "not_he"
TOLERATED = "stain_strength"
"""It doesn't make the slide faulty, so it warns. Whether a stain can be made of it is that stain's verdict."""

NOTABLE_SHARE = 0.05
"""A fault on this much of the tissue is named even beside a far commoner one."""

_ADVICE = {
    "blur": "is out of focus: rescan with more focus points, and check that the µm/px is right",
    "stain_strength": "is stained far more weakly or strongly than the model's H&E: restain, or stain a recut",
    "ink": "lies under ink: clean the coverslip and rescan, or choose a region without ink",
    "fold": "is folded or too thick: recut, or choose a region without folds",
    "droplet": "lies under droplets or bubbles: clean or remount the coverslip and rescan",
    NOT_HE: "does not look like H&E: check that the H&E slide was sent, and not a stained one",
    UNNAMED: "is unlike the H&E that the model learned from: check stain, focus and µm/px",
}


def is_drawn(rgb: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """The cells of (N, H, W, 3) that have one flat colour, and not that of glass. Any scan has some grain."""
    green = [rgb[:, y::CELL_PX, x::CELL_PX, 1] for y in (1, 6, 10, 14) for x in (1, 6, 10, 14)]
    darkest, lightest = np.minimum.reduce(green), np.maximum.reduce(green)
    return np.asarray((darkest == lightest) & (lightest < WHITE - 15))


def fault_score(maps: CellMaps) -> CellMap:
    """0 for a clean cell, 1 for a certainly faulty one."""
    if INPUT_FAULTS in maps:
        return 1 - maps[INPUT_FAULTS][..., 0]
    return np.clip(2 - 2 * maps[INPUT_REALISM], 0, 1)  # "certainly generated" is 0.5 on the paper's scale


def quality(maps: CellMaps, calibration: InputCalibration | None) -> CellMap:
    """The input QC map: 1 is clean, and a cell under 0.5 is flagged."""
    flag_above = calibration.flag_above if calibration else 0.5
    scale = np.interp(fault_score(maps), (0, flag_above, 1), (1, 0.5, 0))
    # Stain strength is only just flagged, so that ink or a fold still stands out on another lab's slide.
    return np.asarray(np.maximum(scale, 0.49 * (1 - harm(maps))), np.float32)


def harm(maps: CellMaps) -> CellMap:
    """The probability of a fault that spoils a stain whatever the tissue."""
    if INPUT_FAULTS not in maps:
        return fault_score(maps)
    return fault_score(maps) - maps[INPUT_FAULTS][..., 1 + FAULTS.index(TOLERATED)]


def count_faults(maps: CellMaps, tissue: NDArray[np.bool_], calibration: InputCalibration) -> dict[str, int]:
    """Flagged tissue cells, by their likeliest fault."""
    flagged = tissue & (fault_score(maps) > calibration.flag_above)
    if INPUT_FAULTS not in maps:
        return {UNNAMED: int(flagged.sum())}
    likeliest = maps[INPUT_FAULTS][flagged][:, 1:].argmax(1)
    return dict(zip(FAULTS, np.bincount(likeliest, minlength=len(FAULTS)).tolist(), strict=True))


def excess(shares: Mapping[str, float], calibration: InputCalibration) -> float:
    """By how much of the tissue the faults pass a limit that refuses the slide. Below 0, they don't."""
    harmed = sum(shares.values()) - shares.get(TOLERATED, 0)
    return max(harmed - calibration.fail_share, shares.get(NOT_HE, 0) - calibration.not_he_share)


def judge(
    shares: Mapping[str, float], calibration: InputCalibration | None, margin: float = 0
) -> tuple[Verdict, list[str]]:
    """The verdict and its reasons, from each fault's share of the tissue. It fails only beyond the `margin`."""
    if calibration is None:
        return "warn", ["This model has no calibrated input QC, so the slide was not checked."]
    flagged = sum(shares.values())
    if flagged <= calibration.warn_share:
        return "pass", []
    reasons = [
        f"{share:.0%} of the tissue {_ADVICE[fault]}."
        for fault, share in sorted(shares.items(), key=lambda item: -item[1])
        if share >= min(flagged / len(FAULTS), NOTABLE_SHARE)
    ]
    return "fail" if excess(shares, calibration) > margin else "warn", reasons
