"""Saving and loading a bundle's networks. Weights are safetensors: nothing is ever unpickled."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import safetensors.torch
import torch
from pydantic import Field, field_validator

from polystain_models.bundle import CARD_FILE, MANIFEST_FILE, Bundle, read_part
from polystain_models.errors import MachineFault, PolystainError
from polystain_models.manifest import Manifest, Name, Part, Stain, StainName, check_distinct, file_stem
from polystain_models.networks.base import Network
from polystain_models.networks.integers import is_measured
from polystain_models.networks.registry import ARCHITECTURES, build
from polystain_models.schema import Record


class Identity(Record):
    """What a user says of a new bundle. It is checked before any file is named after it."""

    name: Name
    version: Name
    mpp: float = Field(ge=0.1, le=10)
    stains: tuple[StainName, ...] = Field(min_length=1)

    @field_validator("stains")
    @classmethod
    def _names_differ(cls, stains: tuple[str, ...]) -> tuple[str, ...]:
        check_distinct(stains)
        return stains


def load_part(folder: Path, part: Part) -> Network:
    """The network in float32 on the CPU."""
    content = read_part(folder, part)
    try:
        with torch.random.fork_rng(devices=[]):  # loading a model must not move the caller's random stream
            network = build(part.network, part.settings)
        network.load_state_dict(safetensors.torch.load(content))
    except (TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise MachineFault(
            "invalid_bundle", f"{part.file} does not hold a {part.network} with the manifest's settings"
        ) from error
    return network.eval()


def save_part(folder: Path, role: str, network: Network) -> Part:
    """`role` names the file: `encoder`, or `PAS.decoder`."""
    tensors = {name: value.detach().cpu().contiguous() for name, value in network.state_dict().items()}
    content = safetensors.torch.save(tensors)
    stain, dot, job = role.rpartition(".")
    file = f"{stain and file_stem(stain).replace(' ', '_')}{dot}{job}.safetensors"
    with (folder / file).open("xb") as stream:
        stream.write(content)
    digest = hashlib.sha256(content).hexdigest()
    return Part(
        file=file,
        sha256=digest,
        network=network.kind,
        settings=network.settings,
        integers=is_measured(network) or None,
    )


def write_manifest(folder: Path, manifest: Manifest, card: str) -> None:
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2, exclude_none=True) + "\n", "utf-8")
    (folder / CARD_FILE).write_text(card, "utf-8")


@contextmanager
def new_bundle(folder: Path) -> Iterator[Path]:
    """Yields a draft folder, which becomes `folder` only if the block succeeds."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PolystainError("invalid_field", f"{folder} exists and is not empty; choose another folder")
    with ExitStack() as cleanup:
        with _writing(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=folder.parent))
        draft = Path(scratch) / "bundle"
        draft.mkdir()
        yield draft
        with _writing(folder):
            draft.replace(folder)


def untrained_bundle(
    folder: Path, name: str, architecture: str, stains: Sequence[str], mpp: float = 1.0
) -> Bundle:
    """Seeded random weights, for benchmarks and tests."""
    Identity.parse({"name": name, "version": "0", "mpp": mpp, "stains": stains})
    if architecture not in ARCHITECTURES:
        valid = ", ".join(ARCHITECTURES)
        raise PolystainError(
            "invalid_field", f"there is no architecture {architecture!r}; choose from {valid}"
        )
    shape = ARCHITECTURES[architecture]
    with new_bundle(folder) as draft, torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        manifest = Manifest(
            name=name,
            version="0",
            architecture=architecture,
            trained=False,
            mpp=mpp,
            window_px=shape.window_px,
            lattice_px=shape.lattice_px,
            halo_px=shape.halo_px,
            encoder=save_part(draft, "encoder", shape.encoder()),
            he_decoder=save_part(draft, "he_decoder", shape.decoder()),
            he_discriminator=save_part(draft, "he_discriminator", shape.he_discriminator()),
            stains=tuple(
                Stain(
                    name=stain,
                    kind="histochemical",
                    decoder=save_part(draft, f"{stain}.decoder", shape.decoder()),
                    discriminator=save_part(draft, f"{stain}.discriminator", shape.discriminator()),
                )
                for stain in stains
            ),
        )
        write_manifest(draft, manifest, f"# {name}\n\n**Untrained**: random weights, for benchmarks only.\n")
    return Bundle.open(folder)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PolystainError("invalid_field", f"{folder} can't be written: {error.strerror}") from error
