"""Gathering a layer's tiles from its parts, in flat memory and with one part open at a time."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from polystain.geometry import Size
from polystain.outputs.layers import TILE_PX, Layer
from polystain.outputs.parts import Tile, open_part

Place = tuple[int, int, int]
"""A tile's level, column and row."""


@dataclass(frozen=True)
class TileTable:
    """Where the tiles of one level lie in a file, by row and column."""

    offsets: NDArray[np.uint64]
    lengths: NDArray[np.uint64]


def store_tiles(layer: Layer, part_files: Iterable[Path], file: BinaryIO) -> list[TileTable]:
    """Append every tile to `file`. All background tiles share one stream."""
    blank = layer.encode(layer.blank(Size(TILE_PX, TILE_PX)))
    tables = []
    for level in range(layer.level_count):
        grid = layer.level_size(level).reduced(TILE_PX)
        shape = grid.height, grid.width
        tables.append(
            TileTable(np.full(shape, file.tell(), np.uint64), np.full(shape, len(blank), np.uint64))
        )
    file.write(blank)
    for tile in gather_tiles(layer, part_files, range(layer.level_count)):
        tables[tile.level].offsets[tile.row, tile.column] = file.tell()
        tables[tile.level].lengths[tile.row, tile.column] = len(tile.data)
        file.write(tile.data)
    return tables


def gather_tiles(layer: Layer, part_files: Iterable[Path], levels: range) -> Iterator[Tile]:
    """The tiles of `levels` that are not background: first the parts' own, then those that parts share."""
    rests: dict[Place, list[Path]] = defaultdict(list)
    for path in part_files:
        with open_part(path) as part:
            for level in levels:
                yield from part.tiles(layer, level)
            if rest := part.rest(layer):
                level, region, _ = rest
                rests[level, region.x // TILE_PX, region.y // TILE_PX].append(path)
    shared = {
        (level + up, column >> up, row >> up)
        for level, column, row in rests
        for up in range(layer.level_count - level)
    }

    def compose(place: Place) -> Generator[Tile, None, NDArray[np.uint8]]:
        """Depth first, so only one tile of each level is in memory."""
        level, column, row = place
        area = layer.tile_region(*place)
        pixels = layer.blank(area.size)
        for child in ((level - 1, 2 * column + x, 2 * row + y) for y in (0, 1) for x in (0, 1)):
            if child in shared:
                finer = yield from compose(child)
                pixels[layer.tile_region(*child).reduced(2).within(area).slices] = layer.halve(finer)
        for path in rests.get(place, ()):
            with open_part(path) as part:
                if rest := part.rest(layer):
                    pixels[rest[1].within(area).slices] = rest[2]
        if level in levels:
            yield Tile(level, column, row, layer.encode(pixels))
        return pixels

    if shared:
        yield from compose((layer.level_count - 1, 0, 0))
