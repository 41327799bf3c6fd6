"""What is evaluated: a dataset's held-out patches or a table's whole slides, for each of the model's stains."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from polystain.datasets.layout import HE_ONLY, Patch, marker_key, read_dataset
from polystain.datasets.opening import fingerprints
from polystain.datasets.pairs import Row, read_pairs
from polystain.evaluation.memory import Kinds, Memory
from polystain.evaluation.options import EvaluateOptions
from polystain.evaluation.samples import Loader
from polystain.evaluation.whole_slides import CONTEXT_PX, cut_labelled, cut_pairs, cut_unpaired
from polystain_models.errors import PolystainError
from polystain_models.manifest import Manifest, Stain

_SCOPES = {
    "case": "Held-out cases of the same dataset.",
    "region": "Unseen parts of the same slides, not new patients.",
    None: "The data does not say how it was split: take these as unseen parts of the same slides, not new patients.",
}
_SLIDES_SCOPE = "Whole slides."


@dataclass(frozen=True)
class Source:
    name: str
    stain: Stain
    held_out: tuple[Patch, ...]
    training: tuple[Patch, ...]
    loader: Loader
    mpp: float
    """The model's."""
    scope: str
    remark: str
    marker: str = ""
    """If its patches are scored against labels, and not against pictures: the name of those."""
    cases: Kinds = field(default_factory=dict)

    @property
    def whole_slides(self) -> bool:
        return self.loader.context_px > 0


def patch_sources(
    folder: Path, manifest: Manifest, memory: Memory, options: EvaluateOptions
) -> Iterator[Source]:
    sets = {each.name: each for each in read_dataset(folder)}
    markers = sorted({name for each in sets.values() for patch in each.test for name in patch.labels})
    pictured = [
        name for name, each in sets.items() if not markers or any(patch.stained for patch in each.test)
    ]
    matched = _matched(list(dict.fromkeys([*pictured, *markers])), manifest, options.stain)
    for found in sets.values():
        mpp = options.mpp or found.notes.mpp
        remark = "" if mpp else f"The patches state no µm/px, and were taken as the model's {manifest.mpp:g}."
        source = partial(
            Source,
            found.name,
            loader=Loader((mpp or manifest.mpp) / manifest.mpp),
            mpp=manifest.mpp,
            scope=_SCOPES[found.notes.split_by or options.split],
            remark=remark,
        )
        if found.name in pictured and found.name in matched:
            if not any(patch.he for patch in found.test):
                raise PolystainError(
                    "invalid_dataset", f"{found.name} has no held-out H&E; it belongs in valA"
                )
            test, cases = memory.sift_patches(found, found.test)
            yield source(matched[found.name], test, found.train, cases=cases)
        for marker in (name for name in markers if name in matched):
            test, train = (
                tuple(p for p in part if marker in p.labels and p.he) for part in (found.test, found.train)
            )
            if test:
                test, cases = memory.sift_patches(found, test)
                yield source(matched[marker], test, train, marker=marker, cases=cases)


def slide_sources(
    table: Path,
    manifest: Manifest,
    memory: Memory,
    options: EvaluateOptions,
    scratch: Path,
    progress: Callable[[str, float], None],
) -> Iterator[Source]:
    every_row = read_pairs(table)
    rows = [row for row in every_row if row.stained or row.annotations]
    if not rows:
        raise PolystainError(
            "invalid_dataset", "the table has no stained slide or annotations to compare with"
        )
    matched, slides = (
        _matched(sorted({row.stain for row in rows}), manifest, options.stain),
        fingerprints(every_row),
    )
    for (name, stain), labelled in itertools.product(matched.items(), (False, True)):
        if not (own := [row for row in rows if row.stain == name and row.is_labelled == labelled]):
            continue
        kept, given = memory.sift({row.case: slides[row.case] for row in own})
        own = [row for row in own if row.case in kept]
        patches, remark = (_labelled if labelled else _pictured)(own, manifest.mpp, scratch, progress)
        scored = {each.case for each in patches if each.he}
        cases = {case: kind for case, kind in given.items() if case in scored or case not in kept}
        loader = Loader(1, CONTEXT_PX)
        yield Source(
            name,
            stain,
            tuple(patches),
            (),
            loader,
            manifest.mpp,
            _SLIDES_SCOPE,
            remark,
            name * labelled,
            cases,
        )


def _labelled(
    rows: list[Row], mpp: float, scratch: Path, progress: Callable[[str, float], None]
) -> tuple[list[Patch], str]:
    cut = [cut_labelled(row, mpp, scratch, partial(progress, f"line {row.line}")) for row in rows]
    if not any(cut):
        raise PolystainError(
            "invalid_dataset", f"no label of {rows[0].stain} lies on its H&E; `prepare` shows why"
        )
    return [each for own in cut for each in own], _about_lines("gave no labels", rows, cut)


def _pictured(
    rows: list[Row], mpp: float, scratch: Path, progress: Callable[[str, float], None]
) -> tuple[list[Patch], str]:
    paired = [row for row in rows if row.pairing != "unpaired"]
    cut = [cut_pairs(row, mpp, scratch, partial(progress, f"line {row.line}")) for row in paired]
    if patches := [patch for pairs, _ in cut for patch in pairs]:
        remark = (
            f"{len(patches)} of {sum(tiles for _, tiles in cut)} tiles with tissue registered and are scored."
        )
        return patches, remark + _about_lines("did not register", paired, [pairs for pairs, _ in cut])
    patches = [each for row in rows for each in cut_unpaired(row, mpp, scratch)]
    if not any(each.he for each in patches):
        raise PolystainError("invalid_dataset", f"no row of {rows[0].stain} has an H&E with tissue")
    return (
        patches,
        "No pair registered, so there are only the figures that need none; `prepare` shows the overlays.",
    )


def _about_lines(what: str, rows: list[Row], cut: list[list[Patch]]) -> str:
    failed = [str(row.line) for row, patches in zip(rows, cut, strict=True) if not patches]
    return f" Lines of the table that {what}: {', '.join(failed)}." * bool(failed)


def _matched(names: list[str], manifest: Manifest, wanted: str | None) -> dict[str, Stain]:
    """The model's stain for each name in the data. A lone folder that is named otherwise can be `wanted`."""
    stains = manifest.select([wanted]) if wanted else manifest.stains
    matched = {
        name: stain for name in names for stain in stains if marker_key(stain.name) == marker_key(name)
    }
    candidates = [name for name in names if name != HE_ONLY]
    if not matched and wanted and len(candidates) == 1:
        return {candidates[0]: stains[0]}
    if not matched:
        raise PolystainError(
            "unknown_stain",
            f"the data has {', '.join(names)}, and not {' or '.join(stain.name for stain in stains)}; "
            "give one stain's folder, and name the model's stain with --stain",
        )
    return matched
