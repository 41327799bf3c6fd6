"""Confidence: the estimated chance that a cell of a virtual stain is right."""

import numpy as np

from polystain.trust.input_qc import harm
from polystain.trust.signals import CellMap, CellMaps, Signal
from polystain_models.calibration import StainCalibration
from polystain_models.manifest import Manifest, Stain

UNMEASURED_CEILING = 0.6
"""Without pairs, nothing shows that a real-looking picture stains the right places."""
UNFAMILIAR_CEILING = 0.25
"""No error was ever measured on a slide that screening finds unfamiliar, so none of its cells may look trustworthy."""

_UNCALIBRATED = StainCalibration(bias=-6.0, realism_weight=8.0)
"""Puts the discriminator's "undecided", 0.75 on the paper's scale, at one half."""


def basis(manifest: Manifest, stain: Stain) -> tuple[str, ...]:
    """The signals that go into this stain's confidence. Without any, it has no confidence map."""
    own = {
        "realism": stain.discriminator,
        "predicted_error": stain.error_head or stain.is_marker,
        "familiarity": stain.familiarity_head,
    }
    names = tuple(name for name, part in own.items() if part)
    return (*names, "input_qc") if names and manifest.calibration else names


def doubtful_below(signals: tuple[str, ...]) -> float:
    """Without a measured error, this is where a picture looks less real than 95% of the real stain does."""
    return 0.7 if "predicted_error" in signals else UNMEASURED_CEILING / 2


def confidence(manifest: Manifest, stain: Stain, maps: CellMaps, unfamiliar: bool) -> CellMap:
    scale = stain.calibration or _UNCALIBRATED
    logit = scale.bias + scale.realism_weight * maps[Signal(stain.name, "realism")]
    if stain.error_head or stain.is_marker:
        chance = _sigmoid(logit + scale.error_weight * maps[Signal(stain.name, "error")])
    else:
        chance = _sigmoid(logit) * UNMEASURED_CEILING
    # The error was measured on clean, familiar tissue. Each factor is 1 there and falls to 0 away from it.
    if stain.familiarity_head:
        chance *= np.clip(1 + maps[Signal(stain.name, "familiarity")] / 4, 0, 1)
    if manifest.calibration:
        chance *= np.interp(harm(maps), (manifest.calibration.flag_above, 1), (1, 0))
    return chance * UNFAMILIAR_CEILING if unfamiliar else chance


def _sigmoid(logit: CellMap) -> CellMap:
    return np.asarray(0.5 + 0.5 * np.tanh(logit / 2), np.float32)
