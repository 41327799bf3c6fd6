"""Counts of cells. They add up, so a slide's figures are the sum of its parts'."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from polystain.trust.input_qc import count_faults
from polystain.trust.signals import CellMaps, Signal
from polystain_models.manifest import Manifest, Stain
from polystain_models.schema import Record


class Tally(Record):
    tissue: int = 0
    unreadable: int = 0
    faults: dict[str, int] = Field(default_factory=dict)
    unfamiliar: dict[str, int] = Field(default_factory=dict)
    """By stain."""
    confidence: dict[str, float] = Field(default_factory=dict)
    """By stain, summed over the tissue."""
    positive: dict[str, float] = Field(default_factory=dict)
    """By stain, in cells' worth of area."""

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        stains: Sequence[Stain],
        maps: CellMaps,
        tissue: NDArray[np.bool_],
        unreadable: NDArray[np.bool_],
    ) -> Self:
        unfamiliar = {
            stain.name: int((maps[Signal(stain.name, "familiarity")][tissue] < limit).sum())
            for stain in stains
            if stain.calibration
            and (limit := stain.calibration.unfamiliar_below) is not None
            and Signal(stain.name, "familiarity") in maps
        }
        faults = count_faults(maps, tissue, manifest.calibration) if manifest.calibration else {}
        return cls(
            tissue=int(tissue.sum()), unreadable=int(unreadable.sum()), faults=faults, unfamiliar=unfamiliar
        )

    @classmethod
    def total(cls, tallies: Sequence[Tally]) -> Self:
        return cls(
            tissue=sum(each.tissue for each in tallies),
            unreadable=sum(each.unreadable for each in tallies),
            faults=_add(each.faults for each in tallies),
            unfamiliar=_add(each.unfamiliar for each in tallies),
            confidence=_add(each.confidence for each in tallies),
            positive=_add(each.positive for each in tallies),
        )

    @property
    def unreadable_share(self) -> float:
        return self.unreadable / max(self.tissue + self.unreadable, 1)

    def shares(self, counts: Mapping[str, float]) -> dict[str, float]:
        return {name: count / max(self.tissue, 1) for name, count in counts.items()}


def _add(counts: Iterable[Mapping[str, float]]) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return dict(total)
