"""From a model and its test data to figures, pages and the model card."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from polystain.evaluation import features
from polystain.evaluation.card import card_path, write_card
from polystain.evaluation.evaluator import Evaluator
from polystain.evaluation.options import EvaluateOptions
from polystain.evaluation.page import PAGE_FILE, write_page
from polystain.evaluation.results import Evaluation
from polystain.evaluation.sources import patch_sources, slide_sources
from polystain.stainer import Stainer
from polystain_models.errors import PolystainError

FIGURES_FILE = "figures.json"


@dataclass(frozen=True)
class Evaluated:
    evaluations: list[Evaluation]
    pages: list[Path]
    card: Path


def evaluate(
    model: str | Path,
    data: Path,
    out_dir: Path,
    options: EvaluateOptions,
    progress: Callable[[str, float], None] = lambda stage, share: None,
) -> Evaluated:
    """`data` is a dataset's folder, or a table of whole slides as `prepare` reads it."""
    if not data.exists():
        raise PolystainError("not_found", f"there is no dataset at {data}")
    stainer = Stainer(model, options.device)
    bundle = stainer.bundle
    networks = None
    if options.max_crops and features.installed():
        networks = features.FeatureNetworks.load(
            stainer.device, options.inception_weights, options.resnet_weights
        )
    done = Evaluated([], [], card_path(bundle, out_dir))
    manifest = bundle.manifest
    sources = (
        patch_sources(data, manifest, options)
        if data.is_dir()
        else slide_sources(data, manifest, options, progress)
    )
    try:
        for source in sources:
            evaluator = Evaluator(stainer, source, options, networks)
            folder = out_dir / source.stain.name
            folder.mkdir(parents=True, exist_ok=True)
            evaluation, measured = evaluator.run(partial(progress, source.stain.name))
            write_page(folder, evaluator, evaluation, measured)
            (folder / FIGURES_FILE).write_text(evaluation.model_dump_json(indent=1), "utf-8")
            write_card(done.card, bundle, evaluation)
            done.evaluations.append(evaluation)
            done.pages.append(folder / PAGE_FILE)
    except OSError as error:
        raise PolystainError(
            "storage_unavailable", f"the evaluation can't be written: {error.strerror}"
        ) from error
    return done
