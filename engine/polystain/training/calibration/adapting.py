"""Fitting a trained model's input QC to a lab's own H&E."""

import numpy as np
import torch

from polystain.inference.networks import Networks
from polystain.training.calibration.input_qc import (
    CLEAN_FLAGGED,
    Look,
    calibrate_input,
    deviation_band,
    look_at_cases,
    wrong_scale_limits,
)
from polystain.training.recipe import Run
from polystain.training.sources import Pictures
from polystain.trust.signals import INPUT_FAULTS
from polystain_models.bundle import Bundle
from polystain_models.calibration import InputCalibration
from polystain_models.networks.base import Discriminator
from polystain_models.networks.compact import InputDiscriminator
from polystain_models.weights import load_part

MOST_LOGITS = 4.0
"""QC gives way by no more than this, so that a lab's blurred slides can't teach it to pass blur."""
_MOST_WRONG_SCALE = (0.6, 0.95)


def adapt_input(
    base: Bundle, recipe: Run, pictures: Pictures, device: torch.device
) -> tuple[Discriminator, InputCalibration | None]:
    """No weight learns from the lab's H&E, so all of it counts."""
    manifest, before = base.manifest, base.manifest.calibration
    assert manifest.he_discriminator
    discriminator = load_part(base.folder, manifest.he_discriminator).to(device)
    gauge = load_part(base.folder, manifest.scale_gauge).to(device) if manifest.scale_gauge else None
    assert isinstance(discriminator, Discriminator)
    sources = pictures.he.sources + pictures.held_out_he.sources
    if not (before and isinstance(discriminator, InputDiscriminator)):
        return discriminator, calibrate_input(discriminator, gauge, recipe, sources)
    cases = list(look_at_cases(Networks(discriminator, [], device, torch.float32, gauge), recipe, sources))
    usual = np.median([_excess(looks, before.flag_above) for looks in cases], axis=0)
    discriminator.faults[-1].get_parameter("bias").data[1:] -= torch.tensor(
        usual.clip(0, MOST_LOGITS), device=device
    )
    band = [*before.deviation_band, *deviation_band(cases)]
    limits = before.wrong_scale_above
    if limits:
        half, double = np.maximum(limits, np.minimum(wrong_scale_limits(cases), _MOST_WRONG_SCALE)).tolist()
        limits = half, double
    return discriminator, before.model_copy(
        update={"deviation_band": (min(band), max(band)), "wrong_scale_above": limits}
    )


def _excess(looks: list[Look], flag_above: float) -> np.ndarray:
    """For each fault: by how many logits it is too likely for this case to count as clean."""
    logits = np.log(np.concatenate([look.maps[INPUT_FAULTS][look.tissue] for look in looks]) + 1e-9)
    likely = np.quantile(logits[:, 1:] - logits[:, :1], 1 - CLEAN_FLAGGED, axis=0)
    return np.asarray(likely - np.log(flag_above / (1 - flag_above)), np.float32)
