"""Putting a bundle into the models folder. A name and version never change their content."""

import shutil
from pathlib import Path

from polystain_models import catalog, choices
from polystain_models.bundle import CARD_FILE, MANIFEST_FILE, Bundle
from polystain_models.errors import PolystainError
from polystain_models.weights import load_part, new_bundle


def install(source: Path) -> Bundle:
    """Check every network, and make the bundle appear whole or not at all. Doing it again changes nothing."""
    bundle, made = Bundle.open(source), choices.changes()
    label = catalog.label(bundle.manifest)
    if any(
        each.model.casefold() == label.casefold() and each.sha256 != bundle.sha256
        for each in made
        if each.action == "retire"
    ):
        raise PolystainError(
            "model_exists", f"{label} was retired with other content; give this bundle a new version"
        )
    is_new = all(each.sha256 != bundle.sha256 for each in catalog.offered())
    installed = _put_in_place(bundle)
    if is_new:
        choices.note("add", label, bundle.sha256)
    return installed


def _put_in_place(bundle: Bundle) -> Bundle:
    if present := _same_version(bundle):
        _verify(present)
        return present
    folder = catalog.folder_for(bundle.manifest)
    try:
        with new_bundle(folder) as draft:
            _copy(bundle, draft)
            _verify(Bundle.open(draft))
    except PolystainError:
        if present := _same_version(bundle):  # another process installed it meanwhile
            return present
        raise
    return Bundle.open(folder)


def _same_version(bundle: Bundle) -> Bundle | None:
    label = catalog.label(bundle.manifest)
    for other in catalog.installed():
        if catalog.label(other.manifest).casefold() == label.casefold():
            if (other.sha256, other.card) != (bundle.sha256, bundle.card):
                differs = "card" if other.sha256 == bundle.sha256 else "content"
                raise PolystainError(
                    "model_exists",
                    f"{label} is installed with another {differs}; give this bundle a new version or name",
                )
            return other
    return None


def _copy(bundle: Bundle, draft: Path) -> None:
    files = [MANIFEST_FILE, *(part.file for part in bundle.manifest.parts())]
    for file in [*files, CARD_FILE] if bundle.card else files:
        if not (bundle.folder / file).is_file():
            raise PolystainError("invalid_bundle", f"{bundle.folder} lacks {file}; copy the bundle again")
        try:
            shutil.copyfile(bundle.folder / file, draft / file)
        except OSError as error:
            raise PolystainError("invalid_field", f"{file} can't be copied: {error.strerror}") from error


def _verify(bundle: Bundle) -> None:
    manifest = bundle.manifest
    for stain in manifest.stains:
        if not (stain.encoder or manifest.encoder):
            raise PolystainError("invalid_bundle", f"the manifest names no encoder for {stain.name}")
    for part in manifest.parts():
        tensors = load_part(bundle.folder, part).state_dict().values()
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise PolystainError(
                "invalid_bundle", f"{part.file} holds NaN or infinity: its training diverged"
            )
