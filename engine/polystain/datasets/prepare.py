"""From a table of slides to a dataset of patches."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import Field

from polystain.datasets.cutting import CaseCutter
from polystain.datasets.labels import Known, Labels, is_dab
from polystain.datasets.layout import NOTES_FILE, Notes, Patch, read_patch_set, read_rgb
from polystain.datasets.opening import Registration, fingerprints
from polystain.datasets.pages import render
from polystain.datasets.pairs import Row, read_pairs
from polystain.datasets.recipes import write_recipes
from polystain.datasets.split import Cut, Side, split_cases, split_regions
from polystain.datasets.summary import Counts, StainSummary
from polystain_models.errors import PolystainError
from polystain_models.manifest import file_stem
from polystain_models.schema import Record

REPORT_PAGE = "report.html"
_PICTURES = "_overlays"
_EXAMPLES, _JUDGED_PATCHES = 4, 64


class PrepareOptions(Record):
    mpp: float = Field(default=1.0, ge=0.1, le=8)
    patch_px: int = Field(default=512, ge=128, le=2048, multiple_of=16)
    split: Literal["case", "region"] = "case"
    """`case` falls back on `region` for a stain with too few cases."""


class Prepared(Record):
    options: PrepareOptions
    stains: list[StainSummary]
    registrations: list[Registration]
    recipes: list[str]
    """Their files' names, in the order to train them."""
    warnings: list[str]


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
    try:
        out_dir.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".prepare-", dir=out_dir.parent) as scratch:
            folder = Path(scratch) / "dataset"
            prepared = _build(rows, Path(scratch) / "cut", folder, out_dir.resolve().name, options, progress)
            folder.replace(out_dir)
    except OSError as error:
        raise PolystainError(
            "storage_unavailable", f"{out_dir} cannot be written: {error.strerror}"
        ) from None
    return prepared


def _build(
    rows: list[Row],
    waiting: Path,
    folder: Path,
    name: str,
    options: PrepareOptions,
    progress: Callable[[str, float], None],
) -> Prepared:
    slides = fingerprints(rows)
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
    registrations = sorted(
        (found for each in cutters.values() for found in each.registrations), key=lambda r: r.line
    )
    if empty := {row.stain for row in rows} - {cut.stain for own in cuts.values() for cut in own}:
        if failed := [each for each in registrations if each.stain in empty and each.threshold]:
            raise PolystainError(
                "invalid_dataset", f"line {failed[0].line} did not register. {failed[0].shortfall}"
            )
        if any(row.annotations and row.stain in empty for row in rows):
            raise PolystainError("invalid_dataset", f"no outline of {min(empty)} lies on tissue")
        raise PolystainError(
            "no_tissue", f"the slides of {min(empty)} give no whole patch with tissue; try a smaller --patch"
        )
    stains = _lay_out(cuts, slides, waiting, folder, options)
    prepared = Prepared(
        options=options,
        stains=stains,
        registrations=registrations,
        recipes=write_recipes(folder, name, stains, options.mpp),
        warnings=[each for stain in stains for each in stain.warnings()],
    )
    examples = {stain.name: _examples(folder / file_stem(stain.name)) for stain in stains}
    page = render(
        "polystain.datasets",
        REPORT_PAGE,
        prepared=prepared,
        pictures=_PICTURES,
        examples=examples,
        outlined=[row for row in rows if row.annotations],
    )
    (folder / REPORT_PAGE).write_text(page, "utf-8")
    return prepared


def _lay_out(
    cuts: dict[str, list[Cut]],
    slides: dict[str, list[str]],
    waiting: Path,
    folder: Path,
    options: PrepareOptions,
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
    summaries = []
    for stain in sorted(cases):
        notes = Notes(
            stain=stain,
            mpp=options.mpp,
            lamp_corrected=True,
            split_by="region" if stain in striped else "case",
            cases={cut.name: case for cut, case, _ in placed[stain]},
            slides={case: slides[case] for _, case, _ in placed[stain]},
        )
        summaries.append(
            _write_stain(waiting / file_stem(stain), folder / file_stem(stain), placed[stain], notes)
        )
    return summaries


def _write_stain(
    waiting: Path, folder: Path, placed: list[tuple[Cut, str, Side]], notes: Notes
) -> StainSummary:
    assert notes.stain and notes.mpp and notes.split_by
    for name in ("trainA", "trainB", "valA", "valB"):
        (folder / name).mkdir(parents=True)
    stained = [waiting / "B" / f"{cut.name}.jpg" for cut, _, _ in placed if "B" in cut.sides]
    dab = is_dab(map(read_rgb, stained[:: len(stained) // _JUDGED_PATCHES + 1]))
    count: Counter[tuple[str, str]] = Counter()
    for cut, _, side in placed:
        labels = Labels.read(waiting / "M" / f"{cut.name}.png") if cut.labelled else None
        if dab and cut.sides == "AB":
            labels = Labels.of_dab(read_rgb(waiting / "B" / f"{cut.name}.jpg"), cut.same_section, notes.mpp)
        if labels:
            labels.write(folder / f"{side}M" / folder.name / f"{cut.name}.png")
            count[side, "labelled"] += 1
            count[side, "positive"] += int((labels.known > Known.NEGATIVE).any())
            count[side, "negative"] += int((labels.known == Known.NEGATIVE).any())
        count[side, cut.sides] += not cut.labelled
        for letter in cut.sides:
            shutil.move(waiting / letter / f"{cut.name}.jpg", folder / f"{side}{letter}")
    (folder / NOTES_FILE).write_text(notes.model_dump_json(indent=1), "utf-8")
    train, val = (
        Counts(
            pairs=count[side, "AB"],
            unpaired_he=count[side, "A"],
            unpaired_stained=count[side, "B"],
            labelled=count[side, "labelled"],
            with_positives=count[side, "positive"],
            with_negatives=count[side, "negative"],
        )
        for side in ("train", "val")
    )
    return StainSummary(
        name=notes.stain, cases=len(notes.slides), split_by=notes.split_by, is_dab=dab, train=train, val=val
    )


def _examples(folder: Path) -> list[list[str]]:
    """An even spread of the training pairs, as paths from the dataset's folder."""
    pairs: list[Patch] = [patch for patch in read_patch_set(folder).train if patch.paired]
    return [
        [path.relative_to(folder.parent).as_posix() for path in (patch.he, patch.stained) if path]
        for patch in pairs[:: max(1, len(pairs) // _EXAMPLES)][:_EXAMPLES]
    ]
