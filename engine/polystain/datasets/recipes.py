"""The recipes that `prepare` writes, for `polystain train`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from polystain.datasets.layout import HE_ONLY
from polystain.datasets.summary import StainSummary
from polystain_models.manifest import file_stem

RECIPE_FILE, SECOND_RECIPE_FILE = "recipe.toml", "recipe-painted.toml"

_NUCLEAR = re.compile(
    r"ki-?67|mib-?1|er|pg?r|ar|p40|p53|p63|ttf-?1|gata-?3|cdx-?2|pax-?[58]|sox-?10|foxp3", re.IGNORECASE
)
_PAINTED_LOSSES = "adversarial = 1.2, pooled = 4, structure = 0.5, grid = 5, glass = 3"


def write_recipes(folder: Path, name: str, stains: Sequence[StainSummary], mpp: float) -> list[str]:
    """Markers and painted stains are trained one after the other, so a dataset with both gets two."""
    markers, painted = [s for s in stains if s.is_marker], [s for s in stains if s.is_painted]
    bodies = [
        "".join(map(write, own)) for write, own in ((_marker, markers), (_painted, painted)) if own
    ] or ["\n# With no stain, this adapts the input QC of the model given with --from.\n"]
    further = [file_stem(s.name) for s in stains if s.name == HE_ONLY or not (s.is_marker or s.is_painted)]
    model = re.sub(r"[^A-Za-z0-9._+-]", "-", file_stem(name))[:64]
    files = [RECIPE_FILE, SECOND_RECIPE_FILE][: len(bodies)]
    for version, (file, body) in enumerate(zip(files, bodies, strict=True), 1):
        head = f'name = "{model}"\nversion = "{version}"\nmpp = {float(mpp)}\nsteps = 3000\n'
        (folder / file).write_text(
            head + f"further_he = {json.dumps(further)}\n" * bool(further) + body, "utf-8"
        )
    return files


def _marker(stain: StainSummary) -> str:
    return (
        f"\n[[markers]]\nname = {_quoted(stain.name)}\n"
        f"nuclear = {json.dumps(bool(_NUCLEAR.fullmatch(stain.name)))}  # whether the brown is drawn on the nucleus\n"
        f"\n[[labelled]]\ndata = {_quoted(file_stem(stain.name))}\n"
    )


def _painted(stain: StainSummary) -> str:
    kind, losses = ("antibody", ", positivity = 10") if stain.is_dab else ("histochemical", "")
    return (
        f'\n[[stains]]\nname = {_quoted(stain.name)}\nkind = "{kind}"\ndata = {_quoted(file_stem(stain.name))}\n'
        f"losses = {{ {_PAINTED_LOSSES}{losses} }}\n"
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
