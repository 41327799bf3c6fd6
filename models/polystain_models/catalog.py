"""Finding bundles by name: the shipped ones, and those in the models folder."""

import os
import re
from pathlib import Path
from typing import Protocol

from polystain_models.bundle import MANIFEST_FILE, Bundle
from polystain_models.errors import PolystainError
from polystain_models.manifest import Manifest

DEFAULT_MODEL = "atlas"
SHIPPED_DIR = Path(__file__).parent / "bundles"


def models_dir() -> Path:
    return Path(os.environ.get("POLYSTAIN_MODELS_DIR") or Path.home() / ".polystain" / "models")


def installed() -> list[Bundle]:
    """Every readable bundle, by name and then from the oldest version to the newest."""
    return _scan()[0]


def folder_for(manifest: Manifest) -> Path:
    """Where this name and version are installed."""
    return models_dir() / label(manifest).casefold()


class Versioned(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str: ...


def label(model: Versioned) -> str:
    return f"{model.name}@{model.version}"


def unreadable() -> dict[Path, PolystainError]:
    """Folders whose manifest is damaged or from a later release. Other models still run."""
    return _scan()[1]


def by_name(name: str) -> Bundle:
    """`NAME` is the newest version, `NAME@VERSION` that one. Never a path, so it is safe for requests."""
    bundles, faults = _scan()
    for folder, fault in faults.items():  # it may be the newest version, which an older one must not replace
        if name.casefold() in (folder.name.casefold(), folder.name.casefold().partition("@")[0]):
            raise fault
    for bundle in reversed(bundles):
        manifest = bundle.manifest
        if name.casefold() in (manifest.name.casefold(), label(manifest).casefold()):
            return bundle
    valid = ", ".join(label(each.manifest) for each in bundles)
    raise PolystainError("unknown_model", f"there is no model {name!r}; installed: {valid}")


def find(model: str | Path) -> Bundle:
    """A bundle's folder, or an installed bundle's name."""
    if isinstance(model, Path) or (Path(model) / MANIFEST_FILE).exists():
        return Bundle.open(Path(model))
    return by_name(model)


def _scan() -> tuple[list[Bundle], dict[Path, PolystainError]]:
    bundles, faults = [], {}
    for path in [*SHIPPED_DIR.glob(f"*/{MANIFEST_FILE}"), *models_dir().glob(f"[!.]*/{MANIFEST_FILE}")]:
        try:
            bundles.append(Bundle.open(path.parent))
        except PolystainError as fault:
            faults[path.parent] = fault
    return sorted(bundles, key=_order), faults


def _order(bundle: Bundle) -> tuple[str, str]:
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), bundle.manifest.version)
    return bundle.manifest.name.casefold(), padded
