"""Registering two whole slides on their overviews, each fragment of tissue on its own.

Any bending makes unrelated tissue correlate a little, and regular tissue such as crypts a lot. So each fragment
is also fitted the wrong way up, by the same steps, and has to do clearly better than this decoy.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.registration.elastic import bend, correlation
from polystain.datasets.registration.landmarks import Landmarks
from polystain.datasets.registration.rigid import Placement, placements
from polystain.datasets.registration.section import Floats, Section, grid, rescaled, sample, shrink
from polystain.geometry import Region

CHANCE_QUANTILE = 0.9

_SMALLEST_PX = 1500
_MARGIN_PX = 48
_TILE_PX = 64
_STORED_FACTOR = 2
_LEVELS = ((8, 8.0), (8, 8.0), (4, 6.0), (4, 6.0), (2, 4.0), (2, 4.0), (1, 2.0), (1, 2.0))
"""Coarse to fine: the shrink factor and the outline's weight."""
_LEAST_AGREEMENT = 0.08
_CLEARLY_BETTER, _FAR_BETTER = 1.4, 1.7


@dataclass(frozen=True)
class Fit:
    placement: Placement
    correction: Floats
    """What bending adds to the rigid placement, shrunk to save memory."""
    agreement: float
    tile_agreements: list[float]


@dataclass(frozen=True)
class Fragment:
    """A piece of the H&E's tissue and where it lies on the stained slide, in pixels of the overviews."""

    region: Region
    tissue: NDArray[np.bool_]
    fit: Fit
    decoy: Fit
    marked: bool = False
    """Placed by a person's landmarks, which are believed."""

    @property
    def needed(self) -> float:
        """The agreement from which it is found. A clearly better outline asks less of the texture."""
        own, decoys = self.fit.placement.score, self.decoy.placement.score
        if own > _FAR_BETTER * decoys:  # even tissue, such as liver, has little texture to agree in
            return self.decoy.agreement
        return max(
            _LEAST_AGREEMENT,
            self.decoy.agreement * (1 if own > _CLEARLY_BETTER * decoys else _CLEARLY_BETTER),
        )

    @property
    def found(self) -> bool:
        return self.marked or self.fit.agreement > self.needed

    @property
    def chance(self) -> float:
        """The agreement that nine in ten wrongly placed patches of this tissue stay under."""
        return float(np.quantile(self.decoy.tile_agreements or [0], CHANCE_QUANTILE))

    def tissue_in(self, region: Region) -> int:
        return int(self.tissue[region.clipped(self.region).within(self.region).slices].sum())

    def locate(self, points: Floats) -> Floats:
        """Where points of the H&E's overview lie on the stained one."""
        local = points - np.array([self.region.x, self.region.y], np.float32)
        return self.fit.placement.apply(local) + sample(
            self.fit.correction, rescaled(local, 1 / _STORED_FACTOR)
        )


def register(he: Section, stained: Section, landmarks: Landmarks | None = None) -> list[Fragment]:
    """Every fragment of the H&E at its best place, whether or not that is a good one."""
    fragments = []
    for region, piece in _pieces(he):
        places = placements(piece, stained)
        if landmarks:
            marked = _marked(region, landmarks)
            places = [marked, next(each for each in places if each.mirrored != marked.mirrored)]
        fits = [_fit(piece, stained, placement) for placement in places]
        best = fits[0] if landmarks else max(fits, key=lambda fit: fit.agreement * fit.placement.score)
        decoy = next(fit for fit in fits if fit.placement.mirrored != best.placement.mirrored)
        fragments.append(Fragment(region, piece.tissue > 0, best, decoy, landmarks is not None))
    return fragments


def _marked(region: Region, landmarks: Landmarks) -> Placement:
    matrix = landmarks.affine_at(np.array([region.x + region.width / 2, region.y + region.height / 2]))
    matrix[:, 2] = matrix @ (region.x, region.y, 1)
    return Placement(0, bool(np.linalg.det(matrix[:, :2]) < 0), matrix, 0)


def _pieces(he: Section) -> Iterator[tuple[Region, Section]]:
    count, labels, boxes, _ = cv2.connectedComponentsWithStats((he.tissue > 0.5).astype(np.uint8))
    whole = Region(0, 0, labels.shape[1], labels.shape[0])
    for label in range(1, count):
        x, y, width, height, area = map(int, boxes[label])
        if area >= _SMALLEST_PX:
            region = Region(x, y, width, height).grown(_MARGIN_PX).clipped(whole)
            yield (
                region,
                Section(he.density[region.slices], (labels[region.slices] == label).astype(np.float32)),
            )


def _fit(piece: Section, stained: Section, placement: Placement) -> Fit:
    whole = Region(0, 0, piece.tissue.shape[1], piece.tissue.shape[0])
    rigid = warp = placement.apply(grid(whole))
    for factor, outline_weight in _LEVELS:
        warp = bend(piece, stained, warp, factor=factor, scale_px=1, outline_weight=outline_weight)
    warped = stained.warped(warp)
    # Other fragments that lie close by on the stained slide are not this one's fault.
    near = np.asarray(cv2.dilate(piece.tissue, np.ones((_MARGIN_PX // 2,) * 2)), np.float32)
    one, other = piece.texture(1), Section(warped.density, warped.tissue * near).texture(1)
    tiles = [
        tile.slices for tile in whole.split(_TILE_PX) if piece.tissue[tile.slices].sum() > 0.3 * _TILE_PX**2
    ]
    return Fit(
        placement,
        shrink(warp - rigid, _STORED_FACTOR),
        correlation(one, other),
        [correlation(one[tile], other[tile]) for tile in tiles],
    )
