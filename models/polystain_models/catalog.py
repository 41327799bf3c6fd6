"""Finding bundles by name: the shipped ones, and those in the models folder."""

import re
from pathlib import Path
from typing import Protocol

from polystain_models import choices
from polystain_models.bundle import MANIFEST_FILE, Bundle
from polystain_models.choices import models_dir as models_dir
from polystain_models.errors import PolystainError
from polystain_models.manifest import Manifest

SHIPPED_MODEL = "atlas"
SHIPPED_DIR = Path(__file__).parent / "bundles"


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


def offered() -> list[Bundle]:
    """Those that are not retired."""
    gone = choices.retired(choices.changes())
    return [each for each in installed() if each.sha256 not in gone]


def default_name() -> str:
    return choices.chosen_default(choices.changes()) or SHIPPED_MODEL


def by_name(name: str | None) -> Bundle:
    """`NAME@VERSION` is that one, and None the default. `NAME` is the default's version if that has this name, and
    otherwise the newest. Never a path, so it is safe for requests."""
    default = default_name()
    if name is None or name.casefold() == default.casefold().partition("@")[0]:
        name = default
    for (
        folder,
        fault,
    ) in unreadable().items():  # it may be the newest version, which an older one must not replace
        if name.casefold() in (folder.name.casefold(), folder.name.casefold().partition("@")[0]):
            raise fault
    bundles = offered()
    for bundle in reversed(bundles):
        manifest = bundle.manifest
        if name.casefold() in (manifest.name.casefold(), label(manifest).casefold()):
            return bundle
    valid = ", ".join(label(each.manifest) for each in bundles)
    raise PolystainError("unknown_model", f"there is no model {name!r}, or it is retired; installed: {valid}")


def find(model: str | Path | None) -> Bundle:
    """A bundle's folder, an installed bundle's name, or None for the default."""
    if isinstance(model, Path) or (model and (Path(model) / MANIFEST_FILE).exists()):
        return Bundle.open(Path(model))
    return by_name(model)


def is_installed(bundle: Bundle) -> bool:
    """Then its content must never change."""
    return bundle.folder.resolve().parent in (SHIPPED_DIR.resolve(), models_dir().resolve())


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
