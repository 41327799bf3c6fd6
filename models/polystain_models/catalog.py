"""Finding bundles by name: the shipped ones, and those in the models folder."""

import os
import re
from pathlib import Path

from polystain_models.bundle import MANIFEST_FILE, Bundle
from polystain_models.errors import PolystainError

DEFAULT_MODEL = "atlas"
SHIPPED_DIR = Path(__file__).parent / "bundles"


def models_dir() -> Path:
    return Path(os.environ.get("POLYSTAIN_MODELS_DIR") or Path.home() / ".polystain" / "models")


def installed() -> list[Bundle]:
    """Every bundle, by name and then from the oldest version to the newest."""
    manifests = [*SHIPPED_DIR.glob(f"*/{MANIFEST_FILE}"), *models_dir().glob(f"[!.]*/{MANIFEST_FILE}")]
    return sorted((Bundle.open(path.parent) for path in manifests), key=_order)


def by_name(name: str) -> Bundle:
    """`NAME` is the newest version, `NAME@VERSION` that one. Never a path, so it is safe for requests."""
    bundles = installed()
    for bundle in reversed(bundles):
        manifest = bundle.manifest
        if name.casefold() in (manifest.name.casefold(), f"{manifest.name}@{manifest.version}".casefold()):
            return bundle
    valid = ", ".join(f"{each.manifest.name}@{each.manifest.version}" for each in bundles)
    raise PolystainError("unknown_model", f"there is no model {name!r}; installed: {valid}")


def find(model: str | Path) -> Bundle:
    """A bundle's folder, or an installed bundle's name."""
    if isinstance(model, Path) or (Path(model) / MANIFEST_FILE).exists():
        return Bundle.open(Path(model))
    return by_name(model)


def _order(bundle: Bundle) -> tuple[str, str]:
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), bundle.manifest.version)
    return bundle.manifest.name.casefold(), padded
