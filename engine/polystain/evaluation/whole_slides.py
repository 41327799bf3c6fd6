"""Whole slides as a test set (the multi-staining paper's section 4.2): all tissue that registers is scored."""

from collections.abc import Callable
from pathlib import Path

from polystain.datasets.cutting import register_row
from polystain.datasets.labelling import Labeller
from polystain.datasets.layout import Patch, write_rgb
from polystain.datasets.matching import beats_chance, match_patch
from polystain.datasets.opening import open_scans
from polystain.datasets.pairs import Row
from polystain.evaluation.samples import spread

CONTEXT_PX = 128
_TILE_PX = 512
_UNPAIRED_TILES = 100


def cut_pairs(row: Row, mpp: float, folder: Path, tick: Callable[[float], None]) -> tuple[list[Patch], int]:
    """The pairs, written without loss to `folder`, and the number of tiles with tissue.

    Each H&E tile takes the slide around it along, so that it is stained as it is in the whole slide.
    """
    patches, matched = [], 0
    with open_scans(row, mpp) as scans:
        he, stained = scans["he"], scans["stained"]
        fragments = register_row(row, he, stained)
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


def cut_labelled(row: Row, mpp: float, folder: Path, tick: Callable[[float], None]) -> list[Patch]:
    patches = []
    with open_scans(row, mpp) as scans:
        for part, labels in Labeller(row, scans["he"], _TILE_PX).labels(tick):
            name = f"line{row.line}_{part.x}_{part.y}"
            he_path, label_path = folder / f"{name}_he.png", folder / f"{name}_labels.png"
            write_rgb(he_path, scans["he"].view.read(part.grown(CONTEXT_PX)).rgb)
            labels.write(label_path)
            patches.append(Patch(name, row.case, he_path, None, {row.stain: label_path}))
    return patches


def cut_unpaired(row: Row, mpp: float, folder: Path) -> list[Patch]:
    patches = []
    with open_scans(row, mpp) as scans:
        for column, scan in scans.items():
            for tile in spread(list(scan.tiles(_TILE_PX)), _UNPAIRED_TILES):
                path, is_he = folder / f"line{row.line}_{tile.x}_{tile.y}_{column}.png", column == "he"
                write_rgb(path, scan.view.read(tile.grown(CONTEXT_PX * is_he)).rgb)
                patches.append(Patch(path.stem, row.case, path if is_he else None, None if is_he else path))
    return patches
