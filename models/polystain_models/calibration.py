"""The thresholds and scales that training measures on held-out tissue."""

from polystain_models.schema import Record

FAULTS = ("blur", "stain_strength", "ink", "fold", "droplet", "not_he")
"""What the input discriminator can name, in the order of its outputs."""


SCALES = (0.5, 1.0, 2.0)
"""What the scale gauge tells apart: the true µm/px over the stated one."""


class InputCalibration(Record):
    deviation_band: tuple[float, float]
    """Holds the realism map's deviation for 95% of clean tiles."""
    flag_above: float
    """A cell whose fault score is higher is flagged."""
    warn_share: float
    """Clean slides stay under this share of flagged tissue."""
    fail_share: float
    not_he_share: float = 1.0
    """Ink or blur on part of a slide leaves the rest usable. Another stain doesn't, so less of it refuses."""
    colour_share: float = 1.0
    """With more of it far too weakly or strongly stained, every stain is unfamiliar."""
    wrong_scale_above: tuple[float, float] | None = None
    """The true µm/px is half, or double, the stated one if the scale gauge gives that a higher chance than this."""


class StainCalibration(Record):
    """logit P(the cell is right) = bias + realism_weight × realism + error_weight × the error head's logit."""

    bias: float
    realism_weight: float
    error_weight: float = 0.0
    unfamiliar_below: float | None = None
    """A cell with a lower familiarity logit is flagged. A marker's familiarity is the logit of being right."""
    unfamiliar_share: float | None = None
    """A slide with more of its tissue flagged is unfamiliar."""
