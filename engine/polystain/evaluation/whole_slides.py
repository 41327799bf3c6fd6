"""Whole slides as a test set (the multi-staining paper's section 4.2): all tissue that registers is scored."""

from collections.abc import Callable
from pathlib import Path

from polystain.datasets.cutting import open_scans
from polystain.datasets.layout import Patch, write_rgb
from polystain.datasets.matching import beats_chance, match_patch
from polystain.datasets.pairs import Row
from polystain.datasets.registration.fragments import register

CONTEXT_PX = 128
_TILE_PX = 512


def cut_pairs(row: Row, mpp: float, folder: Path, tick: Callable[[float], None]) -> tuple[list[Patch], int]:
    """The pairs, written without loss to `folder`, and the number of tiles with tissue.

    Each H&E tile takes the slide around it along, so that it is stained as it is in the whole slide.
    """
    patches, matched = [], 0
    with open_scans(row, mpp) as scans:
        he, stained = scans["he"], scans["stained"]
        fragments = register(he.section(), stained.section())
        tiles = list(he.tiles(_TILE_PX))
        for done, tile in enumerate(tiles):
            tick(done / len(tiles))
            match = match_patch(he, stained, fragments, tile, row.pairing == "restained")
            matched += match is not None
            if match and match.good:
                name = f"line{row.line}_{tile.x}_{tile.y}"
                he_path, stained_path = folder / f"{name}_he.png", folder / f"{name}_stained.png"
                write_rgb(he_path, he.view.read(tile.grown(CONTEXT_PX)).rgb)
                write_rgb(stained_path, match.stained)
                patches.append(Patch(name, row.case, he_path, stained_path))
    return patches if beats_chance(len(patches), matched) else [], len(tiles)
