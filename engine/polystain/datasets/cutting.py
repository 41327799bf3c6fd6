"""Cutting the slides of one case into patches."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from polystain.datasets import overlays
from polystain.datasets.layout import write_rgb
from polystain.datasets.matching import beats_chance, match_patch
from polystain.datasets.pairs import Row, SlideFile
from polystain.datasets.registration.fragments import register
from polystain.datasets.scan import LEAST_TISSUE, Scan, overview_factor
from polystain.datasets.split import Coverage, Cut
from polystain.slides.open import open_slide
from polystain_models.errors import PolystainError
from polystain_models.manifest import file_stem
from polystain_models.schema import Record


class Registration(Record):
    """How one row of the table fared."""

    line: int
    case: str
    stain: str
    fragments: int
    fragments_found: int
    patches: int
    pairs: int
    median_agreement: float | None


@contextmanager
def blaming(row: Row, column: str) -> Iterator[None]:
    """Adds to a slide's refusal where in the table it stands."""
    try:
        yield
    except PolystainError as error:
        wanted = {"mpp_missing": "mpp", "scene_ambiguous": "scene"}.get(error.code)
        advice = f" (here, in a column {column}_{wanted})" if wanted else ""
        raise PolystainError(error.code, f"line {row.line}, {column}: {error.detail}{advice}") from None


@contextmanager
def open_scans(row: Row, mpp: float) -> Iterator[dict[str, Scan]]:
    """The row's slides, by column."""
    with ExitStack() as stack:
        slides, scans = {}, {}
        for column, file in row.slides.items():
            with blaming(row, column):
                slides[column] = stack.enter_context(open_slide(file.path, file.mpp, file.scene))
                slides[column].require_mpp()
        factor = overview_factor(list(slides.values()), mpp)
        for column, slide in slides.items():
            with blaming(row, column):
                scans[column] = Scan(slide, mpp, factor, is_he=column == "he")
        yield scans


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
            if cut.sides != "A" or (cut.stain, cut.slide, cut.tile) not in paired
        ]

    def _cut_pair(
        self, row: Row, he: Scan, stained: Scan, he_number: int, number: int, tick: Callable[[float], None]
    ) -> None:
        fragments = register(he.section(), stained.section())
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
                row.stain, name, "AB" if match.good else "B", he_number, tile, (number, match.footprint)
            )
            self._write(cut, "B", match.stained)
            matched.append(cut)
            if match.good:
                self._write(cut, "A", he.view.read(tile).rgb)
                agreements[tile] = match.agreement
        if not beats_chance(len(agreements), len(matched)):
            agreements = {}
            self.cuts |= {(cut.stain, cut.name): replace(cut, sides="B") for cut in matched}
        picture = overlays.draw(he, stained, fragments, list(agreements))
        write_rgb(self.pictures / f"line-{row.line}.jpg", picture)
        self.registrations.append(
            Registration(
                line=row.line,
                case=row.case,
                stain=row.stain,
                fragments=len(fragments),
                fragments_found=sum(fragment.found for fragment in fragments),
                patches=len(tiles),
                pairs=len(agreements),
                median_agreement=round(float(np.median([*agreements.values()])), 2) if agreements else None,
            )
        )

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
