"""Which of a training run's files hold which networks."""

import glob
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from polystain_models.errors import PolystainError
from polystain_models.importers import layouts
from polystain_models.importers.checkpoint import Checkpoint
from polystain_models.networks.base import Decoder, Discriminator, Encoder

_COMBOGAN_FILE = re.compile(r"(.*_net_)G\d+\.pth")
_CYCLEGAN_FILE = re.compile(r"(.*_net_)G(_A|_B|)\.pth")


@dataclass(frozen=True)
class Domain:
    """The networks of one stain, or of H&E."""

    encoder: Encoder | None = None
    decoder: Decoder | None = None
    discriminator: Discriminator | None = None


@dataclass
class Source:
    """Reads checkpoints, and remembers for the model card what it took and what it left."""

    architecture: str = "resnet"
    he: Domain = field(default_factory=Domain)
    stains: dict[str, Domain] = field(default_factory=dict)
    files_by_hash: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, paths: Sequence[Path], names: Sequence[str]) -> Source:
        for path in paths:
            if not path.is_file():
                raise PolystainError(
                    "invalid_field", f"{path} is not a file; give a generator's, such as latest_net_G.pth"
                )
        source = cls()
        if combogan := _COMBOGAN_FILE.fullmatch(paths[0].name):
            if len(paths) > 1:
                raise PolystainError(
                    "invalid_field", "give one of ComboGAN's files; the rest are found beside it"
                )
            source._read_combogan(paths[0], combogan[1], names)
        else:
            source._read_generators(paths, names)
        return source

    def _read_generators(self, paths: Sequence[Path], names: Sequence[str]) -> None:
        if len(paths) != len(names) or any(map(_is_he, names)):
            raise PolystainError(
                "invalid_field",
                f"stains: name the stain that each checkpoint makes from H&E, {len(paths)} in all",
            )
        for path, name in zip(paths, names, strict=True):
            encoder, decoder = self._load(path, layouts.generator)
            judge = he_judge = None
            if found := _CYCLEGAN_FILE.fullmatch(path.name):
                # CycleGAN's D_A judges what G_A makes, and its D_B what G_A is given.
                run, side = found.groups()
                judge = self._optional(path.with_name(f"{run}D{side}.pth"), layouts.patch_discriminator)
                if side and len(paths) == 1:
                    other = path.with_name(f"{run}D{'_B' if side == '_A' else '_A'}.pth")
                    he_judge = self._optional(other, layouts.patch_discriminator)
            if len(paths) == 1:
                self.he = Domain(encoder, discriminator=he_judge)
            self.stains[name] = Domain(encoder if len(paths) > 1 else None, decoder, judge)

    def _read_combogan(self, path: Path, run: str, names: Sequence[str]) -> None:
        """Of 2n generator files, the first n are the domains' encoders and the rest their decoders."""
        self.architecture = "paper"
        files = len(list(path.parent.glob(f"{glob.escape(run)}G[0-9]*.pth")))
        if files != 2 * len(names) or sum(map(_is_he, names)) != 1 or len(names) < 2:
            raise PolystainError(
                "invalid_field",
                f"stains: this ComboGAN run has {files} generator files, two for each domain; name every "
                "domain in the order of its sorted train* folders, with HE for the H&E, as in CD3,HE,PAS "
                "(runs with shared blocks can't be imported)",
            )
        for index, name in enumerate(names):
            encoder = None
            if _is_he(name):
                encoder = self._load(path.with_name(f"{run}G{index}.pth"), layouts.combogan_encoder)
            decoder = self._load(path.with_name(f"{run}G{len(names) + index}.pth"), layouts.combogan_decoder)
            judge = self._optional(path.with_name(f"{run}D{index}.pth"), layouts.combogan_discriminator)
            if _is_he(name):
                self.he = Domain(encoder, decoder, judge)
            else:
                self.stains[name] = Domain(None, decoder, judge)

    def _load[Loaded](self, path: Path, layout: Callable[[Checkpoint], Loaded]) -> Loaded:
        loaded = layout(Checkpoint(path))
        with path.open("rb") as stream:
            self.files_by_hash[hashlib.file_digest(stream, "sha256").hexdigest()] = path.name
        return loaded

    def _optional(self, path: Path, layout: Callable[[Checkpoint], Discriminator]) -> Discriminator | None:
        """A stain can be served without its discriminator."""
        if not path.exists():
            return None
        try:
            return self._load(path, layout)
        except PolystainError as refusal:
            self.left_out.append(refusal.detail)
            return None


def _is_he(name: str) -> bool:
    return name.casefold() == "he"
