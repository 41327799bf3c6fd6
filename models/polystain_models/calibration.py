"""The thresholds and scales that training measures on held-out tissue."""

from polystain_models.schema import Record


class InputCalibration(Record):
    deviation_band: tuple[float, float]


class StainCalibration(Record):
    unfamiliar_limit: float | None = None
