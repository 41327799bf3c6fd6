"""One marker of a multiplex fluorescence scan, beside its nuclei."""

import re
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Region
from polystain.slides.readers.base import Reader, SampleReader, UnreadableTileError, spread_tiles
from polystain.slides.readers.scenes import Picture
from polystain_models.errors import PolystainError

_NUCLEAR = re.compile(r"dapi|hoechst|dna|nucle|syto|draq", re.IGNORECASE)
_SAMPLED_PX = 1 << 22
_NEAR_NUCLEUS_PX, _LEAST_NUCLEUS = 5, 50


class MarkerReader(Reader):
    """Red is the nuclei, and green the marker's value times `gain`."""

    gain = 1.0

    def __init__(self, picture: Picture, channel: str) -> None:
        first, names = picture.open(picture.planes // 2, 0), list(picture.channels)
        self._interleaved = first.is_colour and len(names) == 1
        first.close()
        names = ["red", "green", "blue"] if self._interleaved else names
        nuclear = next(
            (i for i, name in enumerate(names) if _NUCLEAR.search(name)), 2 if self._interleaved else 0
        )
        self._indexes = nuclear, _find(channel, names)
        readers = [
            picture.open(picture.planes // 2, 0 if self._interleaved else index) for index in self._indexes
        ]
        self._readers = [each for each in readers if isinstance(each, SampleReader)]
        self.format, self.levels, self.spacing = first.format, first.levels, first.spacing
        self._nuclear_gain = 255 / max(
            float(np.percentile(np.concatenate([*self._sampled(0)], None), 99.7)), 1e-6
        )

    def among_cells(self) -> NDArray[np.float32]:
        """The marker's values near nuclei. Against glass, all tissue would look positive, since it glows a little."""
        around = np.ones((_NEAR_NUCLEUS_PX,) * 2, np.uint8)
        near = [cv2.dilate(each, around) * self._nuclear_gain > _LEAST_NUCLEUS for each in self._sampled(0)]
        return np.concatenate([each[mask] for each, mask in zip(self._sampled(1), near, strict=True)])

    def _sampled(self, which: int) -> Iterator[NDArray[np.float32]]:
        """Every fourth pixel of full-resolution tiles from all over the scan: 0 is the nuclei, and 1 the marker."""
        level = self.levels[0]
        for tile in spread_tiles(
            level, max(4, min(64, round((_SAMPLED_PX / level.tile.width / level.tile.height) ** 0.5) * 3))
        ):
            try:
                yield cv2.blur(self._values(which, 0, tile), (3, 3))[::4, ::4].astype(np.float32)
            except UnreadableTileError:
                yield np.zeros((tile.height, tile.width), np.float32)[::4, ::4]

    def read_tile(self, level: int, tile: Region) -> NDArray[np.uint8]:
        nuclei, marker = (self._values(which, level, tile) for which in (0, 1))
        return (
            np.dstack([nuclei * self._nuclear_gain, marker * self.gain, 0 * marker])
            .clip(0, 255)
            .round()
            .astype(np.uint8)
        )

    def _values(self, which: int, level: int, tile: Region) -> NDArray[np.float32]:
        samples = self._readers[which].read_samples(level, tile)[
            ..., self._indexes[which] * self._interleaved
        ]
        # A reader fills an unscanned tile as glass, with its highest value.
        scanned = np.float32(samples.min() != samples.max())
        return np.asarray(np.nan_to_num(samples.astype(np.float32)) * scanned)

    def close(self) -> None:
        for each in self._readers:
            each.close()


def _find(wanted: str, names: Sequence[str]) -> int:
    """By number, by name, or by whole words of a name: `CD3` finds `CD3 (Opal 520)`, and never `CD31`."""

    def words(name: str) -> str:
        return " ".join(["", *re.findall(r"[^\W_]+", name.casefold()), ""])

    for found in (
        [int(wanted) - 1] if wanted.isdecimal() and 0 < int(wanted) <= len(names) else [],
        [i for i, name in enumerate(names) if words(name).replace(" ", "") == words(wanted).replace(" ", "")],
        [i for i, name in enumerate(names) if words(wanted) in words(name)],
    ):
        if len(found) == 1:
            return found[0]
    listed = ", ".join(f"{number} {name}".strip() for number, name in enumerate(names, 1))
    raise PolystainError(
        "invalid_dataset", f"no one channel is {wanted!r}; give the name or number of one of: {listed}"
    )
