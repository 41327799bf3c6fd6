"""Drawing random tiles from patch folders."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from polystain.datasets.layout import Patch, PatchSet, read_patch_set, read_rgb
from polystain.device import to_images
from polystain.training.colour import recolour
from polystain.training.losses.masks import stain_mask
from polystain.training.recipe import Recipe, StainRecipe
from polystain_models.errors import PolystainError
from polystain_models.manifest import CELL_PX

CACHED_PATCHES = 3000
_KINDS = (True, True), (True, False), (False, True)


@dataclass(frozen=True)
class Source:
    """An image file, and the factor that brings it to the model's µm/px."""

    path: Path
    zoom: float
    case: str

    def read(self) -> NDArray[np.uint8]:
        return _read(self.path, self.zoom)


@lru_cache(CACHED_PATCHES)
def _read(path: Path, zoom: float) -> NDArray[np.uint8]:
    rgb = read_rgb(path)
    if zoom == 1:
        return rgb
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=method), np.uint8)


@dataclass(frozen=True)
class Split:
    he: list[Source]
    stained: list[Source]
    pairs: list[tuple[Source, Source]]
    neighbours: list[tuple[Source, Source]]
    """Of the same place, in sections too far apart to be pairs."""


def read_splits(folder: Path, recipe: Recipe) -> tuple[Split, Split]:
    """The training and the held-out patches of a folder."""
    patches: PatchSet = read_patch_set(folder)
    zoom = (patches.notes.mpp or recipe.data_mpp or recipe.mpp) / recipe.mpp

    def split(members: Sequence[Patch]) -> Split:
        he = {each.name: Source(each.he, zoom, each.case) for each in members if each.he}
        stained = {each.name: Source(each.stained, zoom, each.case) for each in members if each.stained}
        return Split(
            list(he.values()),
            list(stained.values()),
            [(he[name], stained[name]) for name in he if name in stained],
            [(he[a], stained[b]) for b, a in patches.notes.neighbours.items() if a in he and b in stained],
        )

    if patches.val:
        return split(patches.train), split(patches.val)
    # Calibration needs held-out tissue. Without any, it is the last fifth of each kind of patch, by name.
    kinds = [
        [each for each in patches.train if (bool(each.he), bool(each.stained)) == kind] for kind in _KINDS
    ]
    kept = [each for kind in kinds for each in kind[: max(1, len(kind) * 4 // 5)]]
    return split(kept), split([each for kind in kinds for each in kind[len(kind) * 4 // 5 :]])


def by_case(sources: Sequence[Source]) -> dict[str, list[Source]]:
    cases = defaultdict(list)
    for source in sources:
        cases[source.case].append(source)
    return dict(cases)


def draw(sources: Sequence[Source], count: int, rng: np.random.Generator) -> list[Source]:
    """Each case is as likely as any other, however much tissue it has."""
    cases = list(by_case(sources).values())
    return [
        case[rng.integers(len(case))] for case in (cases[i] for i in rng.integers(len(cases), size=count))
    ]


def cut(
    sources: Sequence[Source],
    side_px: int,
    rng: np.random.Generator,
    turn: bool = True,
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
    if turn and (quarters := rng.integers(4)):
        tiles = [np.asarray(cv2.rotate(tile, int(quarters) - 1), np.uint8) for tile in tiles]
    return np.stack(tiles)


def tiles(sources: Sequence[Source], side_px: int, rng: np.random.Generator, device: torch.device) -> Tensor:
    """One random tile of each source."""
    return to_images(np.concatenate([cut([source], side_px, rng) for source in sources]), device)


@dataclass(frozen=True)
class Batch:
    he: Tensor
    """Recoloured: what the networks get."""
    original: Tensor
    stained: Tensor
    paired: bool
    glass: Tensor
    """The stain's glass, as an image's three values."""


class StainData:
    """One stain's patches. A batch is wholly paired or wholly unpaired; a run mixes both."""

    def __init__(self, stain: StainRecipe, recipe: Recipe) -> None:
        self.stain, self.recipe = stain, recipe
        self.train, self.val = read_splits(stain.data, recipe)
        if not (self.train.he and self.train.stained and self.val.he and self.val.stained):
            raise PolystainError(
                "invalid_dataset",
                f"{stain.data} needs both H&E (A) and stained (B) images in each of its parts",
            )
        self.pairs = self.train.pairs if stain.pairs else []
        if stain.pairs == "distant":
            self.pairs = self.pairs + self.train.neighbours
        # Pairs teach far more than unpaired patches, so even a few get half of the batches.
        self.paired_share = max(0.5, len(self.pairs) / len(self.train.he)) if self.pairs else 0.0
        self._stained_by_case = by_case(self.train.stained)
        self._spots = (
            [self._masked_cells(stained) for _, stained in self.pairs] if stain.favour_masked else []
        )

    def _masked_cells(self, source: Source) -> NDArray[np.intp]:
        """The row and column, in pixels, of each cell that is mostly inside the mask."""
        mask = stain_mask(
            to_images(source.read()[None, ::2, ::2].copy(), torch.device("cpu")), self.stain.mask
        )
        return (
            np.argwhere(F.avg_pool2d(mask.float(), CELL_PX // 2)[0, 0].numpy() > 0.5) * CELL_PX + CELL_PX // 2
        )

    def _pair(self, rng: np.random.Generator) -> NDArray[np.uint8]:
        # Capped, or a few patches that are positive all over would crowd out those with one small duct.
        weights = np.array([min(len(spots), 24) for spots in self._spots])
        if weights.any() and rng.random() < self.stain.favour_masked:
            index = int(rng.choice(len(weights), p=weights / weights.sum()))
            spot = self._spots[index][rng.integers(len(self._spots[index]))]
        else:
            index, spot = int(rng.integers(len(self.pairs))), None
        return cut(self.pairs[index], self.recipe.tile_px, rng, self.recipe.turns == "all", spot)

    @cached_property
    def glass_rgb(self) -> tuple[int, int, int]:
        """The stain's glass: the median of the brightest twentieth of its patches' pixels."""
        sources = draw(self.train.stained, 64, np.random.default_rng(0))
        pixels = np.concatenate([source.read()[::8, ::8].reshape(-1, 3) for source in sources])
        darkest = pixels.min(1)
        red, green, blue = (
            np.median(pixels[darkest >= np.percentile(darkest, 95)], axis=0).astype(int).tolist()
        )
        return red, green, blue

    def batch(self, paired: bool, rng: np.random.Generator, device: torch.device) -> Batch:
        recipe = self.recipe
        side, turn = recipe.tile_px, recipe.turns == "all"
        if paired:
            both = [self._pair(rng) for _ in range(recipe.batch)]
        else:
            both = []
            for source in draw(self.train.he, recipe.batch, rng):
                partners = self._stained_by_case.get(source.case, self.train.stained)
                partner = partners[rng.integers(len(partners))]
                both.append(np.concatenate([cut([each], side, rng, turn) for each in (source, partner)]))
        original, stained = (to_images(each, device) for each in np.stack(both, axis=1))
        he = recolour(original, recipe.colour_jitter) if recipe.colour_jitter else original
        return Batch(he, original, stained, paired, torch.tensor(self.glass_rgb, device=device) / 127.5 - 1)


class Data:
    """Everything that a recipe reads."""

    def __init__(self, recipe: Recipe) -> None:
        self.stains = [StainData(stain, recipe) for stain in recipe.stains]
        splits = [(each.train, each.val) for each in self.stains]
        splits += [read_splits(folder, recipe) for folder in (*recipe.further_he, *recipe.further_stained)]
        self.he = [source for train, _ in splits for source in train.he]
        self.held_out_he = [source for _, val in splits for source in val.he]
        self.stained = [source for train, _ in splits for source in train.stained]
