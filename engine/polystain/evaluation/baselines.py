"""What a model has to beat: a colour map, which looks at one pixel at a time."""

from collections.abc import Callable, Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.layout import Patch
from polystain.evaluation.errors import lab
from polystain.evaluation.places import Truth
from polystain.evaluation.samples import Loader, Rgb, spread, tissue_of

ColourMap = Callable[[Rgb], Rgb]

_PATCHES = 64
_STRIDE_PX = 5
_FEWEST_PAIRS = 8


def fit_colour_map(patches: Sequence[Patch], loader: Loader, mpp: float) -> tuple[ColourMap, str]:
    """With how it was fitted. A handful of pairs would give the model an opponent that is too easy."""
    pairs = [patch for patch in patches if patch.paired]

    def pixels(chosen: list[Patch], he: bool, tissue_only: bool) -> Rgb:
        paths = [path for patch in spread(chosen, _PATCHES) if (path := patch.he if he else patch.stained)]
        found = []
        for rgb in map(loader.with_context, paths):
            rgb = loader.inner(rgb) if he else rgb
            found.append(
                (rgb[tissue_of(rgb, mpp)] if tissue_only else rgb.reshape(-1, 3))[:: _STRIDE_PX**2].copy()
            )
        return np.concatenate(found)

    if len(pairs) >= min(_FEWEST_PAIRS, len(patches)):
        return least_squares(pixels(pairs, True, False), pixels(pairs, False, False)), "by least squares"
    he, stained = [patch for patch in patches if patch.he], [patch for patch in patches if patch.stained]
    return lab_match(
        pixels(he, True, True), pixels(stained, False, True), mpp
    ), "by means and deviations in Lab"


def least_squares(he: Rgb, stained: Rgb) -> ColourMap:
    """From lists of corresponding pixels: a pixel's RGB, squares and products to the stain's RGB."""
    weights = np.linalg.lstsq(_terms(he).astype(np.float64), stained / 255)[0].astype(np.float32)
    return lambda rgb: _bytes(_terms(rgb) @ weights)


def lab_match(he: Rgb, stained: Rgb, mpp: float) -> ColourMap:
    """From unrelated lists of tissue pixels. Glass stays as it is."""
    source, target = (lab(pixels[None])[0].astype(np.float64) for pixels in (he, stained))
    gain = target.std(0) / np.maximum(source.std(0), 1e-3)
    offset = target.mean(0) - gain * source.mean(0)

    def recolour(rgb: Rgb) -> Rgb:
        matched = cv2.cvtColor((lab(rgb) * gain + offset).astype(np.float32), cv2.COLOR_Lab2RGB)
        return np.where(tissue_of(rgb, mpp)[..., None], _bytes(np.asarray(matched, np.float32)), rgb)

    return recolour


def _terms(rgb: Rgb) -> NDArray[np.float32]:
    r, g, b = np.moveaxis(rgb.astype(np.float32) / 255, -1, 0)
    return np.stack([np.ones_like(r), r, g, b, r * r, g * g, b * b, r * g, r * b, g * b], axis=-1)


def _bytes(values: NDArray[np.float32]) -> Rgb:
    return np.asarray(np.rint(255 * np.clip(values, 0, 1)), np.uint8)


def fit_colour_rule(
    examples: Iterable[tuple[Rgb, Truth]],
) -> Callable[[Rgb], NDArray[np.bool_]]:
    """The colour map of a marker: least squares from a pixel's colour to its label, both labels weighing alike."""
    positive, negative = [np.zeros((0, 3), np.uint8)], [np.zeros((0, 3), np.uint8)]
    for rgb, truth in examples:
        positive.append(rgb[truth.positive][:: _STRIDE_PX**2])
        negative.append(rgb[truth.negative][:: _STRIDE_PX**2])
    terms = [_terms(np.concatenate(each)).astype(np.float64) for each in (positive, negative)]
    if not all(map(len, terms)):
        return lambda rgb: np.zeros(rgb.shape[:2], np.bool_)
    gram = sum(each.T @ each / len(each) for each in terms)
    weights = np.linalg.lstsq(gram, terms[0].mean(0) - terms[1].mean(0))[0].astype(np.float32)
    return lambda rgb: np.asarray(cv2.blur(_terms(rgb) @ weights, (5, 5)) > 0)
