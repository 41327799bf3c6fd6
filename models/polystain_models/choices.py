"""What the operator has done with the installed models. It lies in the models folder, as a list of changes."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from polystain_models.errors import MachineFault, PolystainError
from polystain_models.schema import Written

CHANGES_FILE = "changes.jsonl"
Action = Literal["add", "default", "retire"]


class Change(Written):
    at: float
    action: Action
    model: str
    """NAME@VERSION."""
    sha256: str


def models_dir() -> Path:
    return Path(os.environ.get("POLYSTAIN_MODELS_DIR") or Path.home() / ".polystain" / "models")


def changes() -> list[Change]:
    """Oldest first."""
    path = models_dir() / CHANGES_FILE
    try:  # a last line without its end is still being written
        return [Change.model_validate_json(line) for line in path.read_bytes().split(b"\n")[:-1]]
    except FileNotFoundError, NotADirectoryError:
        return []
    except (OSError, ValueError) as error:
        raise MachineFault(
            "invalid_bundle", f"{path} can't be read, so the default model is not known"
        ) from error


def note(action: Action, model: str, sha256: str) -> None:
    line = Change(at=time.time(), action=action, model=model, sha256=sha256).model_dump_json() + "\n"
    try:
        models_dir().mkdir(parents=True, exist_ok=True)
        with (models_dir() / CHANGES_FILE).open("a", encoding="utf-8") as file:
            file.write(line)
    except OSError as error:
        raise PolystainError(
            "storage_unavailable", f"{models_dir()} can't be written: {error.strerror}"
        ) from error


def chosen_default(made: Sequence[Change]) -> str | None:
    return next((each.model for each in reversed(made) if each.action == "default"), None)


def retired(made: Sequence[Change]) -> set[str]:
    """Their hashes. Adding one again brings it back."""
    return {
        sha256 for sha256, action in {each.sha256: each.action for each in made}.items() if action == "retire"
    }
