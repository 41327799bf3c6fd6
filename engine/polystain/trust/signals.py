"""The names of what the networks say about a piece of a slide."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

SignalName = Literal["image", "realism", "faults", "scale", "error", "familiarity"]


class Signal(NamedTuple):
    """`image` has a value per pixel, the others one per cell. Without a stain, it is about the H&E."""

    stain: str | None
    name: SignalName


CellMap = NDArray[np.float32]
CellMaps = dict[Signal, CellMap]
"""Each is (h, w), but `faults`: (h, w, 1 + len(FAULTS)), the probabilities of "clean" and of each fault;
and `scale`, the logits of SCALES."""

INPUT_REALISM = Signal(None, "realism")
INPUT_FAULTS = Signal(None, "faults")
INPUT_SCALE = Signal(None, "scale")
