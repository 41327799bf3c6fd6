"""What is evaluated: a dataset's held-out patches or a table's whole slides, for each of the model's stains."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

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
    stain: Stain
    held_out: tuple[Patch, ...]
    training: tuple[Patch, ...]
    loader: Loader
    scope: str
    remark: str

    @property
    def whole_slides(self) -> bool:
        return self.loader.context_px > 0


def patch_sources(folder: Path, manifest: Manifest, options: EvaluateOptions) -> Iterator[Source]:
    sets = {each.name: each for each in read_dataset(folder)}
    for name, stain in _matched(list(sets), manifest, options.stain).items():
        found = sets[name]
        if not any(patch.he for patch in found.val):
            raise PolystainError("invalid_dataset", f"{name} has no held-out H&E; it belongs in valA")
        mpp = options.mpp or found.notes.mpp
        remark = "" if mpp else f"The patches state no µm/px, and were taken as the model's {manifest.mpp:g}."
        scope = _SCOPES[found.notes.split_by or options.split]
        yield Source(
            stain, found.val, found.train, Loader((mpp or manifest.mpp) / manifest.mpp), scope, remark
        )


def slide_sources(
    table: Path, manifest: Manifest, options: EvaluateOptions, progress: Callable[[str, float], None]
) -> Iterator[Source]:
    """A source's files last until the next one is asked for."""
    rows = [row for row in read_pairs(table) if row.pairing != "unpaired"]
    if not rows:
        raise PolystainError(
            "invalid_dataset", "the table has no restained or consecutive pair to compare with"
        )
    for name, stain in _matched(sorted({row.stain for row in rows}), manifest, options.stain).items():
        with TemporaryDirectory(prefix="polystain-") as scratch:
            own = [row for row in rows if row.stain == name]
            cut = [
                cut_pairs(row, manifest.mpp, Path(scratch), lambda share: progress("registering", share))
                for row in own
            ]
            patches = tuple(patch for pairs, _ in cut for patch in pairs)
            if not patches:
                raise PolystainError(
                    "invalid_dataset", f"no {name} slide registers with its H&E; `prepare` shows the overlays"
                )
            remark = f"{len(patches)} of {sum(tiles for _, tiles in cut)} tiles with tissue registered and are scored."
            if failed := [str(row.line) for row, (pairs, _) in zip(own, cut, strict=True) if not pairs]:
                remark += f" Lines of the table that did not register: {', '.join(failed)}."
            yield Source(stain, patches, (), Loader(1, CONTEXT_PX), _SLIDES_SCOPE, remark)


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
