"""What `prepare` made, and what is amiss with it."""

from collections.abc import Iterator
from typing import Literal

from polystain.datasets.layout import HE_ONLY
from polystain_models.schema import Record

ENOUGH_CASES = 20
"""docs/adapting.md has the curve that this comes from."""


class Counts(Record):
    pairs: int
    unpaired_he: int
    unpaired_stained: int
    with_positives: int
    with_negatives: int
    labelled: int


class StainSummary(Record):
    name: str
    cases: int
    split_by: Literal["case", "region"]
    is_dab: bool
    """Whether its stained slides are brown on blue. Its pairs then give labels too."""
    train: Counts
    val: Counts

    @property
    def is_marker(self) -> bool:
        return bool(self.train.labelled and self.val.labelled)

    @property
    def is_painted(self) -> bool:
        return not self.is_marker and bool(self.train.pairs + self.train.unpaired_stained)

    def warnings(self) -> Iterator[str]:
        if self.name == HE_ONLY:
            return
        if self.cases < ENOUGH_CASES:
            yield (
                f"{self.name} has only {self.cases} case{'s' * (self.cases != 1)}. With fewer than {ENOUGH_CASES}, "
                "too few are held out to tell whether a model is right on new patients."
            )
        if self.split_by == "region":
            yield f"{self.name} is split by region, so it is scored on parts of the same slides, not new patients."
        if not (self.is_marker or self.is_painted):
            yield f"{self.name} has too little to both train on and hold out, and is left out of the recipe."
        elif not (self.val.pairs or self.val.labelled):
            yield f"{self.name} has nothing paired or labelled left to score, so its stain will be `unchecked`."
        for part, counts in (("training", self.train), ("held-out", self.val)) if self.is_marker else ():
            for kind, count in (("Positive", counts.with_positives), ("Negative", counts.with_negatives)):
                if not count:
                    yield f"{self.name} has no {kind} label in its {part} tissue. It needs both kinds."
