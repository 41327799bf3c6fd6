"""A bundle is a folder: manifest.json, one safetensors file per network, and card.md. Free of torch."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from polystain_models.errors import MachineFault
from polystain_models.manifest import Manifest, Part

MANIFEST_FILE = "manifest.json"
CARD_FILE = "card.md"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    sha256: str
    """Of manifest.json, which holds the hash of every weights file: it identifies the whole model."""

    @classmethod
    def open(cls, folder: Path) -> Bundle:
        """Read the manifest. No weights file is touched until its network is needed."""
        try:
            content = (folder / MANIFEST_FILE).read_bytes()
            fields = json.loads(content)
        except (OSError, ValueError) as error:
            raise MachineFault("invalid_bundle", f"{folder} has no readable {MANIFEST_FILE}") from error
        return cls(folder, Manifest.parse(fields, "invalid_bundle"), hashlib.sha256(content).hexdigest())

    @property
    def card(self) -> str:
        """The model card, in Markdown."""
        path = self.folder / CARD_FILE
        return path.read_text(encoding="utf-8") if path.exists() else ""


def read_part(folder: Path, part: Part) -> bytes:
    """A weights file, checked against the manifest's hash."""
    try:
        content = (folder / part.file).read_bytes()
    except OSError as error:
        raise MachineFault("invalid_bundle", f"the bundle's {part.file} can't be read") from error
    if hashlib.sha256(content).hexdigest() != part.sha256:
        raise MachineFault("invalid_bundle", f"{part.file} does not match its hash; copy the bundle again")
    return content
