"""A decoder that says where an antibody's marker is. `dab.py` makes the picture from that."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from polystain_models.manifest import CELL_PX, MARKER_DECODER
from polystain_models.networks.base import Network
from polystain_models.networks.convolution import Conv

MARKER_PX = 2
"""Image pixels to one of a marker's maps, along a side."""


class MarkerMaps(NamedTuple):
    """Logits, each (N, 1, h, w)."""

    presence: Tensor
    """The cell here is positive, where this is above 0."""
    density: Tensor
    """How much of the marker a positive cell has here."""
    doubt: Tensor
    """That `presence` is on the wrong side."""

    def error(self) -> Tensor:
        """For each cell, the logit of the share of it that is expected to be wrong."""
        return F.avg_pool2d(self.doubt.float().sigmoid(), CELL_PX // MARKER_PX).logit(1e-4)


class MarkerDecoder(Network):
    kind = MARKER_DECODER
    integer_ends = ("to_maps",)

    def __init__(self, width: int = 48, nuclear: bool = False) -> None:
        super().__init__(width=width, nuclear=nuclear)
        self.nuclear = nuclear
        self.mix = Conv(width, 32, 3)
        self.to_maps = Conv(32, 4 * len(MarkerMaps._fields), 3, gain=0.1)
        self.to_maps.weight.data[4:8] = 0  # a density that was never measured stays even

    def lean(self, logits: float) -> None:
        """Towards positive, or below 0 away from it."""
        self.to_maps.get_parameter("bias").data[:4] += logits

    def forward(self, features: Tensor) -> MarkerMaps:
        maps = F.pixel_shuffle(self.to_maps(self.mix.rectified(features)).contiguous(), 4 // MARKER_PX)
        return MarkerMaps(*maps.split(1, dim=1))
