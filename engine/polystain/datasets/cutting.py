"""Cutting the slides of one case into patches."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from polystain.datasets import overlays
from polystain.datasets.labelling import Labeller
from polystain.datasets.layout import write_rgb
from polystain.datasets.matching import beats_chance, match_patch
from polystain.datasets.opening import Registration, open_scans, read_landmarks
from polystain.datasets.pairs import Row, SlideFile
from polystain.datasets.registration.fragments import Fragment, register
from polystain.datasets.registration.section import grid
from polystain.datasets.scan import LEAST_TISSUE, Scan
from polystain.datasets.split import Coverage, Cut
from polystain_models.manifest import file_stem


@dataclass
class CaseCutter:
    """Writes patches to FOLDER/STAIN/A and B, where they wait for the split."""

    folder: Path
    pictures: Path
    number: int
    mpp: float
    patch_px: int
    cuts: dict[tuple[str, str], Cut] = field(default_factory=dict)
    registrations: list[Registration] = field(default_factory=list)
    _slides: dict[SlideFile, int] = field(default_factory=dict)

    def cut(self, row: Row, tick: Callable[[float], None]) -> None:
        numbers = {
            column: self._slides.setdefault(file, len(self._slides) + 1)
            for column, file in row.slides.items()
        }
        with open_scans(row, self.mpp) as scans:
            if row.is_labelled:
                self._cut_labelled(row, scans["he"], numbers["he"], tick)
                return
            if row.pairing != "unpaired":
                self._cut_pair(row, scans["he"], scans["stained"], numbers["he"], numbers["stained"], tick)
            for column, scan in scans.items():
                self._cut_rest(row.stain, scan, numbers[column], "A" if column == "he" else "B")

    def finish(self) -> list[Cut]:
        """An H&E patch that a later row found a partner for is not unpaired as well."""
        paired = {(cut.stain, cut.slide, cut.tile) for cut in self.cuts.values() if cut.sides == "AB"}
        return [
            cut
            for cut in self.cuts.values()
            if cut.sides != "A" or cut.labelled or (cut.stain, cut.slide, cut.tile) not in paired
        ]

    def _cut_labelled(self, row: Row, he: Scan, number: int, tick: Callable[[float], None]) -> None:
        labeller = Labeller(row, he, self.patch_px)
        for part, labels in labeller.labels(tick):
            cut = Cut(
                row.stain,
                f"c{self.number:03}_l{row.line}_{part.x}_{part.y}",
                "A",
                number,
                part,
                labelled=True,
            )
            if (rgb := he.read(part)) is not None:
                self._write(cut, "A", rgb)
                labels.write(self.folder / file_stem(cut.stain) / "M" / f"{cut.name}.png")
        write_rgb(self.pictures / f"line-{row.line}.jpg", labeller.picture())
        self.registrations += filter(None, [labeller.registration])

    def _cut_pair(
        self, row: Row, he: Scan, stained: Scan, he_number: int, number: int, tick: Callable[[float], None]
    ) -> None:
        fragments = register_row(row, he, stained)
        tiles = list(he.tiles(self.patch_px))
        agreements, matched = {}, []
        for done, tile in enumerate(tiles):
            tick(done / len(tiles))
            match = match_patch(he, stained, fragments, tile, row.pairing == "restained")
            if match is None or match.tissue_share < LEAST_TISSUE:
                continue
            # A poor match is still good stained tissue, and cut on the H&E's grid it follows the H&E's split.
            name = f"c{self.number:03}_s{number}on{he_number}_{tile.x}_{tile.y}"
            cut = Cut(
                row.stain,
                name,
                "AB" if match.good else "B",
                he_number,
                tile,
                (number, match.footprint),
                same_section=row.pairing == "restained",
            )
            self._write(cut, "B", match.stained)
            matched.append(cut)
            if match.good:
                self._write(cut, "A", he.view.read(tile).rgb)
                agreements[tile] = match.agreement
        shortfall = _shortfall(fragments, len(agreements), len(matched))
        if not beats_chance(len(agreements), len(matched)):
            agreements = {}
            self.cuts |= {(cut.stain, cut.name): replace(cut, sides="B") for cut in matched}
        picture = overlays.draw(he, stained, fragments, list(agreements))
        write_rgb(self.pictures / f"line-{row.line}.jpg", picture)
        found = [each for each in fragments if each.found]
        self.registrations.append(
            Registration.of(row, len(fragments), len(found), len(tiles), [*agreements.values()], shortfall)
        )
        if found:  # any other piece on the stained slide is taken for control tissue
            stained.keep_only(np.concatenate([each.locate(grid(each.region))[each.tissue] for each in found]))

    def _cut_rest(self, stain: str, scan: Scan, number: int, side: str) -> None:
        """Unpaired patches of the tissue that this stain's folder does not have yet."""
        have = Coverage(self.patch_px)
        for cut in self.cuts.values():
            if cut.stain == stain and side in cut.sides:
                have.mark(cut)
        for tile in scan.tiles(self.patch_px):
            cut = Cut(stain, f"c{self.number:03}_s{number}_{tile.x}_{tile.y}", side, number, tile)
            if have.share(cut) < 0.25 and (rgb := scan.read(tile)) is not None:
                self._write(cut, side, rgb)

    def _write(self, cut: Cut, side: str, rgb: NDArray[np.uint8]) -> None:
        write_rgb(self.folder / file_stem(cut.stain) / side / f"{cut.name}.jpg", rgb)
        self.cuts[cut.stain, cut.name] = cut


def register_row(row: Row, he: Scan, stained: Scan) -> list[Fragment]:
    landmarks = read_landmarks(row, he.view, stained.view)
    return register(he.section(), stained.section(), landmarks and landmarks.reduced(he.factor))


def _shortfall(fragments: list[Fragment], good: int, matched: int) -> str:
    if any(fragment.found for fragment in fragments):
        return (
            f"The outlines match, but only {good} of {matched} patches agree inside, and over a tenth must. "
            "The sections are too far apart to share their structures."
        )
    if not fragments:
        return "The H&E has no piece of tissue of a tenth of a square millimetre."
    nearest = max(fragments, key=lambda fragment: fragment.fit.agreement / fragment.needed)
    return (
        f"The nearest fragment agrees at {nearest.fit.agreement:.3f}, and {nearest.needed:.3f} is needed. "
        "Check that the slides are of one block and their µm/px, or give landmarks."
    )
