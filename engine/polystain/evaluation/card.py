"""The Evaluation section of a model card. Whatever else the card says is kept."""

import os
import re
from pathlib import Path

from polystain.evaluation.results import Evaluation, LabelEvaluation
from polystain.evaluation.tables import markdown
from polystain.outputs.atomic import atomic
from polystain_models import catalog
from polystain_models.bundle import CARD_FILE, Bundle

_HEADING = "## Evaluation"


def may_change(bundle: Bundle) -> bool:
    """An installed name and version never change their content."""
    return not catalog.is_installed(bundle) and os.access(bundle.folder, os.W_OK)


def card_path(bundle: Bundle, out_dir: Path) -> Path:
    return (bundle.folder.resolve() if may_change(bundle) else out_dir) / CARD_FILE


def write_card(path: Path, bundle: Bundle, evaluation: Evaluation | LabelEvaluation) -> None:
    """Adds to an earlier copy at `path` only if that is of this very model."""
    earlier = path.read_text("utf-8") if path.exists() else ""
    card = earlier if _stamp(bundle.sha256) in earlier else bundle.card
    with atomic(path) as temporary:
        temporary.write_text(with_evaluation(card, evaluation), "utf-8")


def with_evaluation(card: str, evaluation: Evaluation | LabelEvaluation) -> str:
    """Replaces this stain's part of the section, and keeps the other stains'."""
    section = re.search(rf"^{_HEADING} *$(.*?)(?=^##? |\Z)", card, re.MULTILINE | re.DOTALL)
    before, body, after = (
        (card[: section.start()], section[1], card[section.end() :]) if section else (card, "", "")
    )
    parts = {part.splitlines()[0]: part for part in re.split(r"^(?=### )", body, flags=re.MULTILINE)[1:]}
    own = f"{markdown(evaluation, name_cases=False)}\n{' '.join(evaluation.verdict.sentences)}"
    parts[own.splitlines()[0]] = own
    blocks = [before, _HEADING, _stamp(evaluation.model_sha256), *parts.values(), after]
    return "\n\n".join(block.strip() for block in blocks if block.strip()) + "\n"


def _stamp(sha256: str) -> str:
    return f"Measured by `polystain evaluate` on model {sha256[:12]}."
