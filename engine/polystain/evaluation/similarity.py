"""Pixel by pixel likeness. SSIM has scikit-image's defaults, as the ASP paper uses them."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

_WINDOW_PX = 7
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
_HIGHEST_PSNR = 100.0


def squared_error(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> NDArray[np.float64]:
    """For each pixel, on a scale where white is 1."""
    return np.asarray(np.square((one.astype(np.float64) - other) / 255).mean(2))


def psnr(mse: float) -> float:
    """Capped, so that one identical pair does not make a mean infinite."""
    return min(_HIGHEST_PSNR, -10 * math.log10(mse)) if mse else _HIGHEST_PSNR


def ssim(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> float:
    luminance, structure = _factors(one, other)
    return float((luminance * structure).mean())


def css(he: NDArray[np.uint8], virtual: NDArray[np.uint8]) -> float:
    """SSIM in grey without its luminance factor: how much of the H&E's structure a stain keeps."""
    first, second = (np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8) for rgb in (he, virtual))
    return float(_factors(first, second)[1].mean())


def _factors(
    one: NDArray[np.uint8], other: NDArray[np.uint8]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    x, y = one.astype(np.float64), other.astype(np.float64)
    edge = _WINDOW_PX // 2
    mean_x, mean_y, squares, product = (
        np.asarray(cv2.blur(values, (_WINDOW_PX, _WINDOW_PX)), np.float64)[edge:-edge, edge:-edge]
        for values in (x, y, x * x + y * y, x * y)
    )
    means_squared, means_product = mean_x**2 + mean_y**2, mean_x * mean_y
    unbiased = _WINDOW_PX**2 / (_WINDOW_PX**2 - 1)
    return (
        (2 * means_product + _C1) / (means_squared + _C1),
        (2 * unbiased * (product - means_product) + _C2) / (unbiased * (squares - means_squared) + _C2),
    )


def moments(first: NDArray[np.float32], second: NDArray[np.float32]) -> dict[str, float]:
    """The sums from which `correlation` follows. They add up over patches."""
    x, y = first.astype(np.float64), second.astype(np.float64)
    terms = {"n": np.ones_like(x), "x": x, "y": y, "xx": x * x, "yy": y * y, "xy": x * y}
    return {name: float(values.sum()) for name, values in terms.items()}


def correlation(sums: dict[str, float]) -> float:
    """Pearson's r, or NaN."""
    n = sums["n"]
    variances = (n * sums["xx"] - sums["x"] ** 2) * (n * sums["yy"] - sums["y"] ** 2)
    return (n * sums["xy"] - sums["x"] * sums["y"]) / math.sqrt(variances) if variances > 1e-18 else math.nan
