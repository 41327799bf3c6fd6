"""From a model and its test data to figures, pages and the model card."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from polystain.evaluation import features
from polystain.evaluation.card import card_path, may_change, write_card
from polystain.evaluation.evaluator import Evaluator
from polystain.evaluation.labelled import LabelEvaluator
from polystain.evaluation.memory import Memory
from polystain.evaluation.options import EvaluateOptions
from polystain.evaluation.page import PAGE_FILE, write_label_page, write_page
from polystain.evaluation.results import Evaluation, LabelEvaluation
from polystain.evaluation.sources import Source, patch_sources, slide_sources
from polystain.stainer import Stainer
from polystain_models.bundle import Bundle
from polystain_models.errors import PolystainError
from polystain_models.manifest import Manifest, Standing, file_stem
from polystain_models.weights import write_manifest

FIGURES_FILE = "figures.json"


@dataclass(frozen=True)
class Evaluated:
    evaluations: list[Evaluation | LabelEvaluation]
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
    manifest, done = bundle.manifest, Evaluated([], [], card_path(bundle, out_dir))
    rival = _rival(options, manifest)
    memory = Memory([manifest, rival.bundle.manifest] if rival else [manifest])

    @cache
    def networks() -> features.FeatureNetworks | None:
        if not (options.max_crops and features.installed()):
            return None
        return features.FeatureNetworks.load(
            stainer.device, options.inception_weights, options.resnet_weights
        )

    def folder_for(stain: str) -> Path:
        folder = out_dir / file_stem(stain)
        if folder / PAGE_FILE in done.pages:
            folder /= "labels"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def record(evaluation: Evaluation | LabelEvaluation, folder: Path) -> None:
        (folder / FIGURES_FILE).write_text(evaluation.model_dump_json(indent=1), "utf-8")
        write_card(done.card, bundle, evaluation)
        done.evaluations.append(evaluation)
        done.pages.append(folder / PAGE_FILE)

    try:
        with TemporaryDirectory(prefix="polystain-") as scratch:
            sources = list(
                patch_sources(data, manifest, memory, options)
                if data.is_dir()
                else slide_sources(data, manifest, memory, options, Path(scratch), progress)
            )
            if rival:
                rival.bundle.manifest.select(_compared(sources, rival.bundle.manifest))
            for source in (each for each in sources if not each.marker):
                evaluator, folder = (
                    Evaluator(stainer, source, options, networks(), rival),
                    folder_for(source.stain.name),
                )
                evaluation, measured = evaluator.run(partial(progress, source.stain.name))
                write_page(folder, evaluator, evaluation, measured)
                record(evaluation, folder)
            for stain in manifest.stains:
                if labelled := [each for each in sources if each.marker and each.stain == stain]:
                    scorer, folder = LabelEvaluator(stainer, labelled, rival), folder_for(stain.name)
                    found, scored = scorer.run(partial(progress, stain.name))
                    write_label_page(folder, scorer, found, scored)
                    record(found, folder)
        _mark(bundle, done.evaluations)
    except OSError as error:
        raise PolystainError(
            "storage_unavailable", f"the evaluation can't be written: {error.strerror}"
        ) from error
    return done


def _rival(options: EvaluateOptions, manifest: Manifest) -> Stainer | None:
    rival = Stainer(options.against, options.device) if options.against else None
    if rival and rival.bundle.manifest.mpp != manifest.mpp:
        raise PolystainError(
            "invalid_field", f"against: only a model of the same {manifest.mpp:g} µm/px can be compared"
        )
    return rival


def _compared(sources: list[Source], rival: Manifest) -> list[str]:
    """The stains that the rival has too. If there are none, all of them, for its refusal to name."""
    names = [each.stain.name for each in sources]
    return [name for name in names if rival.stain_called(name)] or names


def _mark(bundle: Bundle, evaluations: list[Evaluation | LabelEvaluation]) -> None:
    """A stain that lost stays marked, so that trying other cases until it wins can't clear it."""
    standings: dict[str, Standing] = {
        each.stain: "no better" for each in evaluations if each.verdict.standing == "no better"
    }
    for each in evaluations:
        if bundle.manifest.select([each.stain])[0].against_baselines == "untested":
            standings.setdefault(each.stain, each.verdict.standing)
    marked = bundle.manifest.with_standings(standings)
    if marked != bundle.manifest and marked.trained and may_change(bundle):
        write_manifest(bundle.folder, marked, bundle.card)
