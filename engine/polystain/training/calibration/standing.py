"""Whether each new stain beats its baselines on the held-out patches. One that doesn't is never served as `ok`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from polystain.datasets.layout import Patch, read_patch_set
from polystain.evaluation.evaluator import Evaluator
from polystain.evaluation.labelled import LabelEvaluator
from polystain.evaluation.options import EvaluateOptions
from polystain.evaluation.samples import Loader, within_area
from polystain.evaluation.sources import Source
from polystain.plan import Progress
from polystain.stainer import Stainer
from polystain.training.recipe import Recipe, Run
from polystain.training.sources import held_apart
from polystain_models.bundle import Bundle
from polystain_models.manifest import Manifest, Stain, Standing


def with_standings(bundle: Bundle, recipe: Run, device: torch.device, progress: Progress) -> Manifest:
    stainer, found = Stainer(bundle.folder, device.type), {}
    for index, name in enumerate(recipe.stain_names):
        (stain,) = bundle.manifest.select([name])
        folders = [recipe.folders[index]] if isinstance(recipe, Recipe) else recipe.folders
        sources = [each for folder in folders if (each := _source(folder, stain, recipe)).held_out]
        tick = partial(progress, f"comparing {name} with the baselines")
        standing: Standing = "untested"
        if sources and stain.is_marker:
            standing = LabelEvaluator(stainer, sources).run(tick)[0].verdict.standing
        elif sources:
            standing = (
                Evaluator(stainer, sources[0], EvaluateOptions(max_crops=0), None)
                .run(tick)[0]
                .verdict.standing
            )
        found[stain.name] = standing
    return bundle.manifest.with_standings(found)


def _source(folder: Path, stain: Stain, recipe: Run) -> Source:
    patches = read_patch_set(folder)
    loader = Loader((patches.notes.mpp or recipe.data_mpp or recipe.mpp) / recipe.mpp)

    def scorable(part: Sequence[Patch]) -> list[Patch]:
        return [each for each in part if (each.label_file(stain.name) if stain.is_marker else each.paired)]

    train, val = held_apart(patches)
    val = within_area(scorable(val), lambda each: loader.read(each)[0], recipe.trust.head_tiles // 4)
    training = scorable(train) if stain.is_marker else train
    return Source(
        patches.name,
        stain,
        tuple(val),
        tuple(training),
        loader,
        recipe.mpp,
        "",
        "",
        stain.name * stain.is_marker,
    )
