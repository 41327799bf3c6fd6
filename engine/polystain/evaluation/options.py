"""The choices of an evaluation."""

from typing import Literal

from pydantic import Field, FilePath

from polystain_models.manifest import Judge
from polystain_models.schema import Record


class EvaluateOptions(Record):
    stain: str | None = None
    against: str | None = None
    """Another model, scored on the same tissue."""
    mpp: float | None = Field(default=None, ge=0.05, le=10)
    """Of the patches, where their folder does not say."""
    split: Literal["case", "region"] | None = None
    """How the patches were split, where their folder does not say."""
    judge: Judge | None = None
    """By default as the stain was calibrated."""
    max_crops: int = Field(default=200, ge=0)
    """Of each kind, for FID and KID. PHV takes the pairs that these come from."""
    inception_weights: FilePath | None = None
    resnet_weights: FilePath | None = None
    device: str = "auto"
