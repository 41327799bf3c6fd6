"""Every network by the kind that manifests name, and the architectures that can be trained."""

from collections.abc import Callable
from dataclasses import dataclass

from polystain_models.errors import PolystainError
from polystain_models.manifest import Settings
from polystain_models.networks import compact, paper, resnet
from polystain_models.networks.base import Decoder, Discriminator, Encoder, Network
from polystain_models.networks.heads import Head
from polystain_models.networks.marker import MarkerDecoder
from polystain_models.networks.patch import PatchDiscriminator

_NETWORKS: tuple[type[Network], ...] = (
    compact.CompactEncoder,
    compact.CompactDecoder,
    compact.CompactDiscriminator,
    compact.InputDiscriminator,
    compact.ScaleGauge,
    MarkerDecoder,
    paper.PaperEncoder,
    paper.PaperDecoder,
    paper.PaperDiscriminator,
    resnet.ResnetEncoder,
    resnet.ResnetDecoder,
    PatchDiscriminator,
    Head,
)


@dataclass(frozen=True)
class Architecture:
    encoder: Callable[[], Encoder]
    decoder: Callable[[], Decoder]
    discriminator: Callable[[], Discriminator]
    he_discriminator: Callable[[], Discriminator]
    window_px: int
    lattice_px: int
    halo_px: int | None = None


ARCHITECTURES = {
    "compact": Architecture(
        compact.CompactEncoder,
        compact.CompactDecoder,
        compact.CompactDiscriminator,
        compact.InputDiscriminator,
        window_px=480,
        lattice_px=16,
        halo_px=64,
    ),
    "paper": Architecture(
        paper.PaperEncoder,
        paper.PaperDecoder,
        paper.PaperDiscriminator,
        paper.PaperDiscriminator,
        window_px=512,
        lattice_px=4,
    ),
    "asp": Architecture(
        resnet.ResnetEncoder,
        resnet.ResnetDecoder,
        PatchDiscriminator,
        PatchDiscriminator,
        window_px=512,
        lattice_px=4,
    ),
}


def build(kind: str, settings: Settings) -> Network:
    for network in _NETWORKS:
        if network.kind == kind:
            return network(**settings)
    raise PolystainError("invalid_bundle", f"this version of Polystain has no network {kind!r}; upgrade it")
