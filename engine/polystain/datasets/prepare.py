"""From a table of slides to a dataset of patches."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import Field

from polystain.datasets.cutting import CaseCutter, Registration, blaming
from polystain.datasets.layout import NOTES_FILE, Notes, Patch, read_patch_set
from polystain.datasets.pages import render
from polystain.datasets.pairs import Row, read_pairs
from polystain.datasets.split import Cut, Side, split_cases, split_regions
from polystain.slides.open import open_slide
from polystain_models.errors import PolystainError
from polystain_models.manifest import file_stem
from polystain_models.schema import Record

REPORT_PAGE = "report.html"
_PICTURES = "_overlays"
_EXAMPLES = 4


class PrepareOptions(Record):
    mpp: float = Field(default=1.0, ge=0.1, le=8)
    patch_px: int = Field(default=512, ge=128, le=2048, multiple_of=16)
    split: Literal["case", "region"] = "case"
    """`case` falls back on `region` for a stain with too few cases."""


class Counts(Record):
    pairs: int
    unpaired_he: int
    unpaired_stained: int


class StainSummary(Record):
    name: str
    cases: int
    split_by: Literal["case", "region"]
    train: Counts
    val: Counts


class Prepared(Record):
    options: PrepareOptions
    stains: list[StainSummary]
    registrations: list[Registration]


def prepare(
    table: Path,
    out_dir: Path,
    options: PrepareOptions,
    progress: Callable[[str, float], None] = lambda stage, share: None,
) -> Prepared:
    """`out_dir` appears only when it is complete."""
    rows = read_pairs(table)
    if out_dir.exists() and (not out_dir.is_dir() or any(out_dir.iterdir())):
        raise PolystainError("invalid_field", f"{out_dir} is not empty; name a new folder for the dataset")
    _check_slides(rows)
    try:
        out_dir.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".prepare-", dir=out_dir.parent) as scratch:
            folder = Path(scratch) / "dataset"
            prepared = _build(rows, Path(scratch) / "cut", folder, options, progress)
            folder.replace(out_dir)
    except OSError as error:
        raise PolystainError(
            "storage_unavailable", f"{out_dir} cannot be written: {error.strerror}"
        ) from None
    return prepared


def _check_slides(rows: list[Row]) -> None:
    """So that the last row's fault shows in seconds, and not after an hour."""
    for row in rows:
        for column, file in row.slides.items():
            with blaming(row, column), open_slide(file.path, file.mpp, file.scene) as slide:
                slide.require_mpp()


def _build(
    rows: list[Row],
    waiting: Path,
    folder: Path,
    options: PrepareOptions,
    progress: Callable[[str, float], None],
) -> Prepared:
    cutters = {
        case: CaseCutter(waiting, folder / _PICTURES, number, options.mpp, options.patch_px)
        for number, case in enumerate(dict.fromkeys(row.case for row in rows), 1)
    }
    for done, row in enumerate(rows):

        def tick(share: float, done: int = done) -> None:
            progress(f"row {done + 1} of {len(rows)}", (done + share) / len(rows))

        tick(0)
        cutters[row.case].cut(row, tick)

    cuts = {case: cutter.finish() for case, cutter in cutters.items()}
    if empty := {row.stain for row in rows} - {cut.stain for own in cuts.values() for cut in own}:
        raise PolystainError(
            "no_tissue", f"the slides of {min(empty)} give no whole patch with tissue; try a smaller --patch"
        )
    stains = _lay_out(cuts, waiting, folder, options)
    registrations = [found for cutter in cutters.values() for found in cutter.registrations]
    prepared = Prepared(
        options=options, stains=stains, registrations=sorted(registrations, key=lambda r: r.line)
    )
    examples = {stain.name: _examples(folder / file_stem(stain.name)) for stain in stains}
    page = render("polystain.datasets", REPORT_PAGE, prepared=prepared, pictures=_PICTURES, examples=examples)
    (folder / REPORT_PAGE).write_text(page, "utf-8")
    return prepared


def _lay_out(
    cuts: dict[str, list[Cut]], waiting: Path, folder: Path, options: PrepareOptions
) -> list[StainSummary]:
    cases: dict[str, set[str]] = defaultdict(set)
    for case, own in cuts.items():
        for cut in own:
            cases[cut.stain].add(case)
    striped, held_out = split_cases(cases, options.split == "region")

    placed: dict[str, list[tuple[Cut, str, Side]]] = defaultdict(list)
    for case, own in cuts.items():
        in_stripes = any(cut.stain in striped for cut in own)
        sides = split_regions(own, options.patch_px) if in_stripes else {}
        for cut in own:
            side = sides.get((cut.stain, cut.name)) if in_stripes else "val" if case in held_out else "train"
            # Another stain's stripe is no new patient, so a stain that is split by case leaves it out.
            if side == "train" or (side == "val" and (cut.stain in striped or not in_stripes)):
                placed[cut.stain].append((cut, case, side))
    return [
        _write_stain(
            stain,
            waiting / file_stem(stain),
            folder / file_stem(stain),
            placed[stain],
            options.mpp,
            stain in striped,
        )
        for stain in sorted(cases)
    ]


def _write_stain(
    stain: str, waiting: Path, folder: Path, placed: list[tuple[Cut, str, Side]], mpp: float, striped: bool
) -> StainSummary:
    for name in ("trainA", "trainB", "valA", "valB"):
        (folder / name).mkdir(parents=True)
    for cut, _, side in placed:
        for letter in cut.sides:
            shutil.move(waiting / letter / f"{cut.name}.jpg", folder / f"{side}{letter}")
    split_by: Literal["case", "region"] = "region" if striped else "case"
    cases = {cut.name: case for cut, case, _ in placed}
    notes = Notes(stain=stain, mpp=mpp, lamp_corrected=True, split_by=split_by, cases=cases)
    (folder / NOTES_FILE).write_text(notes.model_dump_json(indent=1), "utf-8")
    count = Counter((side, cut.sides) for cut, _, side in placed)
    train, val = (
        Counts(pairs=count[side, "AB"], unpaired_he=count[side, "A"], unpaired_stained=count[side, "B"])
        for side in ("train", "val")
    )
    return StainSummary(
        name=stain, cases=len(set(notes.cases.values())), split_by=split_by, train=train, val=val
    )


def _examples(folder: Path) -> list[list[str]]:
    """An even spread of the training pairs, as paths from the dataset's folder."""
    pairs: list[Patch] = [patch for patch in read_patch_set(folder).train if patch.paired]
    return [
        [path.relative_to(folder.parent).as_posix() for path in (patch.he, patch.stained) if path]
        for patch in pairs[:: max(1, len(pairs) // _EXAMPLES)][:_EXAMPLES]
    ]
