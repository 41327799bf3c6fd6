"""What is evaluated: a dataset's held-out patches or a table's whole slides, for each of the model's stains."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from polystain.datasets.layout import HE_ONLY, Patch, read_dataset
from polystain.datasets.pairs import read_pairs
from polystain.evaluation.options import EvaluateOptions
from polystain.evaluation.samples import Loader
from polystain.evaluation.whole_slides import CONTEXT_PX, cut_pairs
from polystain_models.errors import PolystainError
from polystain_models.manifest import Manifest, Stain

_SCOPES = {
    "case": "Held-out cases of the same dataset.",
    "region": "Unseen parts of the same slides, not new patients.",
    None: "The data does not say how it was split: take these as unseen parts of the same slides, not new patients.",
}
_SLIDES_SCOPE = "Whole slides. They are new patients only if the model was not trained on them."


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

    @property
    def whole_slides(self) -> bool:
        return self.loader.context_px > 0


def patch_sources(folder: Path, manifest: Manifest, options: EvaluateOptions) -> Iterator[Source]:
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
            yield source(matched[found.name], found.test, found.train)
        for marker in (name for name in markers if name in matched):
            test, train = (
                tuple(p for p in part if marker in p.labels and p.he) for part in (found.test, found.train)
            )
            if test:
                yield source(matched[marker], test, train, marker=marker)


def slide_sources(
    table: Path,
    manifest: Manifest,
    options: EvaluateOptions,
    scratch: Path,
    progress: Callable[[str, float], None],
) -> Iterator[Source]:
    rows = [row for row in read_pairs(table) if row.pairing != "unpaired"]
    if not rows:
        raise PolystainError(
            "invalid_dataset", "the table has no restained or consecutive pair to compare with"
        )
    for name, stain in _matched(sorted({row.stain for row in rows}), manifest, options.stain).items():
        own = [row for row in rows if row.stain == name]
        cut = [
            cut_pairs(row, manifest.mpp, scratch, lambda share: progress("registering", share)) for row in own
        ]
        patches = tuple(patch for pairs, _ in cut for patch in pairs)
        if not patches:
            raise PolystainError(
                "invalid_dataset", f"no {name} slide registers with its H&E; `prepare` shows the overlays"
            )
        remark = (
            f"{len(patches)} of {sum(tiles for _, tiles in cut)} tiles with tissue registered and are scored."
        )
        if failed := [str(row.line) for row, (pairs, _) in zip(own, cut, strict=True) if not pairs]:
            remark += f" Lines of the table that did not register: {', '.join(failed)}."
        yield Source(name, stain, patches, (), Loader(1, CONTEXT_PX), manifest.mpp, _SLIDES_SCOPE, remark)


def _matched(names: list[str], manifest: Manifest, wanted: str | None) -> dict[str, Stain]:
    """The model's stain for each name in the data. A lone folder that is named otherwise can be `wanted`."""
    stains = manifest.select([wanted]) if wanted else manifest.stains
    matched = {name: stain for name in names for stain in stains if stain.name.casefold() == name.casefold()}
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
