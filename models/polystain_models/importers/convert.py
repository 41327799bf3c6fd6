"""From checkpoints, and what the user knows about them, to a bundle."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from polystain_models.bundle import Bundle
from polystain_models.errors import PolystainError
from polystain_models.importers.sources import Source
from polystain_models.manifest import Manifest, Part, Stain, StainKind
from polystain_models.networks.base import Network
from polystain_models.weights import Identity, new_bundle, save_part, write_manifest


class ImportOptions(Identity):
    """No checkpoint records these. For ComboGAN, `stains` names every domain in order, with HE among them."""

    kinds: tuple[StainKind, ...]
    """One for all stains, or one for each."""
    window_px: int = Field(default=512, ge=128, le=2048, multiple_of=16)


def import_checkpoints(
    paths: Sequence[Path], options: ImportOptions, folder: Path
) -> tuple[Bundle, list[str]]:
    """The new bundle, and the reason for each discriminator that was found but left out."""
    source = Source.read(paths, options.stains)
    kinds = options.kinds * len(source.stains) if len(options.kinds) == 1 else options.kinds
    if len(kinds) != len(source.stains):
        names = ", ".join(source.stains)
        raise PolystainError("invalid_field", f"kinds: give one for all stains, or one for each of {names}")

    with new_bundle(folder) as draft:

        def save(role: str, network: Network | None) -> Part | None:
            return None if network is None else save_part(draft, role, network)

        stains = []
        for (name, domain), kind in zip(source.stains.items(), kinds, strict=True):
            assert domain.decoder is not None
            stains.append(
                Stain(
                    name=name,
                    kind=kind,
                    encoder=save(f"{name}.encoder", domain.encoder),
                    decoder=save_part(draft, f"{name}.decoder", domain.decoder),
                    discriminator=save(f"{name}.discriminator", domain.discriminator),
                )
            )
        manifest = Manifest(
            name=options.name,
            version=options.version,
            architecture=source.architecture,
            trained=True,
            mpp=options.mpp,
            window_px=options.window_px,
            lattice_px=4,
            encoder=save("encoder", source.he.encoder),
            he_decoder=save("he_decoder", source.he.decoder),
            he_discriminator=save("he_discriminator", source.he.discriminator),
            stains=tuple(stains),
        )
        write_manifest(draft, manifest, _card(manifest, source))
    return Bundle.open(folder), source.left_out


def _card(manifest: Manifest, source: Source) -> str:
    lines = [
        f"# {manifest.name}, version {manifest.version}",
        "",
        "**Imported and not evaluated.** Polystain knows neither what tissue these networks learned from "
        "nor how well they stain. It can't tell when a slide is unfamiliar to them, so it withholds nothing, "
        "and a blank antibody stain is no evidence of a negative.",
        "",
        f"The stains' names and kinds, and the resolution of {manifest.mpp:g} µm/px, were given on import. "
        "The checkpoints' licence applies to this bundle.",
        "",
        "| Stain | Kind | Realism map |",
        "|---|---|---|",
        *(
            f"| {stain.name} | {stain.kind} | {'uncalibrated' if stain.discriminator else 'none'} |"
            for stain in manifest.stains
        ),
        "",
        "| Checkpoint | SHA-256 |",
        "|---|---|",
        *(f"| {name} | `{digest}` |" for digest, name in source.files_by_hash.items()),
    ]
    return "\n".join(lines) + "\n"
