"""What a part reports beside its tiles."""

import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region
from polystain.outputs.regions import DoubtfulRegion
from polystain.slides.view import View
from polystain.trust.signals import CellMap
from polystain.trust.tally import Tally
from polystain_models.manifest import CELL_PX
from polystain_models.schema import Record

DOUBT_PX = 256
DOUBTFUL_BELOW = 0.5


class Findings(Record):
    tally: Tally
    doubts: tuple[DoubtfulRegion, ...]
    close_up_merit: float
    seconds: float


def find_doubts(
    view: View, stain: str, part: Region, confidence: CellMap, tissue: NDArray[np.bool_]
) -> list[DoubtfulRegion]:
    """The squares, at least a quarter tissue, whose mean confidence is low."""
    doubts = []
    for square in part.split(DOUBT_PX):
        cells = square.within(part).reduced(CELL_PX).slices
        if (
            tissue[cells].mean() >= 0.25
            and (mean := confidence[cells][tissue[cells]].mean()) < DOUBTFUL_BELOW
        ):
            doubts.append(DoubtfulRegion(view.to_slide(square), stain, round(float(mean), 3)))
    return doubts
