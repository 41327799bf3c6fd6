"""Cutting random tiles from patches."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from polystain.device import to_images
from polystain.training.recipe import Turns
from polystain.training.sources import Source
from polystain_models.errors import PolystainError


def cut(
    sources: Sequence[Source],
    side_px: int,
    rng: np.random.Generator,
    turns: Turns = "all",
    near: NDArray[np.intp] | None = None,
) -> NDArray[np.uint8]:
    """The same random square of each source, turned and mirrored alike: (len(sources), side, side, 3)."""
    images = [source.read() for source in sources]
    height, width = images[0].shape[:2]
    if min(height, width) < side_px or any(image.shape != images[0].shape for image in images):
        raise PolystainError(
            "invalid_dataset",
            f"{sources[0].path} is {width} × {height} px at the model's µm/px; patches must be at least "
            f"{side_px} px, and both of a pair the same size",
        )
    room = np.array([height, width]) - side_px
    for _ in range(3):  # bare glass teaches little, so it is kept only when it is drawn three times over
        corner = (
            rng.integers(room + 1) if near is None else near - rng.integers(side_px // 4, 3 * side_px // 4, 2)
        )
        top, left = np.clip(corner, 0, room)
        tiles = [image[top : top + side_px, left : left + side_px] for image in images]
        green = tiles[0][::8, ::8, 1]
        if (green < 0.9 * green.max()).mean() > 0.2:
            break
    if rng.integers(2):
        tiles = [np.asarray(cv2.flip(tile, 1), np.uint8) for tile in tiles]
    if turns != "flip" and (quarters := rng.integers(4)):
        tiles = [np.asarray(cv2.rotate(tile, int(quarters) - 1), np.uint8) for tile in tiles]
    return np.stack(tiles)


def mirrored_cut(source: Source, side_px: int, zoom: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """A random square, enlarged by `zoom`. Beyond a patch that is too small for it lies its mirror image."""
    wanted_px = round(side_px / zoom)
    (tile,) = cut([source], min(wanted_px, *source.read().shape[:2]), rng)
    missing = wanted_px - len(tile)
    whole = cv2.copyMakeBorder(tile, 0, missing, 0, missing, cv2.BORDER_REFLECT)
    method = cv2.INTER_AREA if zoom < 0.7 else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(whole, (side_px, side_px), interpolation=method), np.uint8)


def tiles(sources: Sequence[Source], side_px: int, rng: np.random.Generator, device: torch.device) -> Tensor:
    """One random tile of each source."""
    return to_images(np.concatenate([cut([source], side_px, rng) for source in sources]), device)
