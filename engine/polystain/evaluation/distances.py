"""Distances between a network's features of virtual and real images, as the ASP paper computes them."""

import numpy as np
from numpy.typing import NDArray

Features = NDArray[np.float64]
"""One row for each image."""

_SUBSETS = 100
_SUBSET_SIZE = 100
_PHV_THRESHOLD = 0.01


def fid(one: Features, other: Features) -> float:
    # With covariances AᵀA and BᵀB, the trace of the root of their product is the nuclear norm of ABᵀ.
    # That is exact for fewer images than features too, where a matrix root is unstable.
    a, b = ((each - each.mean(0)) / np.sqrt(len(each) - 1) for each in (one, other))
    shift = np.square(one.mean(0) - other.mean(0)).sum()
    return float(shift + np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc"))


def kid(one: Features, other: Features) -> NDArray[np.float64]:
    """The unbiased squared MMD of each random subset; KID is their mean. Small sets get smaller subsets."""
    size = max(2, min(_SUBSET_SIZE, len(one) // 2, len(other) // 2))
    xx, yy, xy = ((a @ b.T / a.shape[1] + 1) ** 3 for a, b in ((one, one), (other, other), (one, other)))
    rng = np.random.default_rng(0)
    estimates = []
    for _ in range(_SUBSETS):
        x, y = (rng.choice(len(each), size, replace=False) for each in (one, other))
        within = sum(block.sum() - block.trace() for block in (xx[np.ix_(x, x)], yy[np.ix_(y, y)]))
        estimates.append(within / (size * (size - 1)) - 2 * xy[np.ix_(x, y)].mean())
    return np.array(estimates)


def phv(one: list[Features], other: list[Features]) -> float:
    """From each layer's channel means: the share of channels that differ, averaged over the layers."""
    return float(np.mean([(np.abs(a - b) > _PHV_THRESHOLD).mean() for a, b in zip(one, other, strict=True)]))
