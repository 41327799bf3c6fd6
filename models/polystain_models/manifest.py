"""What a bundle's manifest.json holds. Free of torch, so the gateway can read it."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import Field

from polystain_models.calibration import InputCalibration, StainCalibration
from polystain_models.errors import PolystainError
from polystain_models.schema import Record

CELL_PX = 16
"""Every map (realism, confidence, QC) has one value per cell of this side, in the model's pixels."""

WHITE = 243
"""The grey level of glass, once a slide's lamp is corrected."""

# A model's name and version become a folder's name.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,63}$")]


def file_stem(stain: str) -> str:
    """A stain's name as it can stand in a file's name or a URL on any system: α-SMA becomes alpha-SMA."""
    letters = (each for each in unicodedata.normalize("NFKD", stain) if not unicodedata.combining(each))
    spelt = (
        unicodedata.name(each).rpartition(" ")[2].lower() if "GREEK" in unicodedata.name(each, "") else each
        for each in letters
    )
    stem = re.sub(r"[^A-Za-z0-9._+ -]", "_", "".join(spelt)).strip("._ -")
    return stem if stem[:1].isalnum() else f"stain-{zlib.crc32(stain.encode()):08x}"


def same_name(name: str) -> str:
    """Equal for the ways in which people type one name."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def check_distinct(stains: Sequence[str]) -> None:
    stems = [file_stem(stain).replace(" ", "_").casefold() for stain in stains]
    if len(set(stems)) < len(stems):
        raise ValueError("two stains have the same name, or would have the same file name")


StainName = Annotated[str, Field(pattern=r"^\w([\w.+/()&' -]{0,38}[\w+)])?$")]
StainKind = Literal["antibody", "histochemical"]
Judge = Literal["dab", "colour"]
Standing = Literal["better", "no better", "untested"]
Settings = dict[str, bool | int | str]
MARKER_DECODER = "compact.marker_decoder"


def usual_judge(kind: StainKind) -> Judge:
    return "dab" if kind == "antibody" else "colour"


class Part(Record):
    """One network in one safetensors file; `networks.build(network, settings)` makes its empty shell."""

    file: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]*\.safetensors$")]
    sha256: str
    network: str
    settings: Settings = Field(default_factory=dict)
    integers: bool | None = None
    """Whether the file holds what is needed to run it in 8-bit integers."""


class Stain(Record):
    name: StainName
    kind: StainKind
    decoder: Part
    encoder: Part | None = None
    """A private H&E encoder (imported checkpoints). Without one, the stain uses the shared encoder."""
    discriminator: Part | None = None
    error_head: Part | None = None
    familiarity_head: Part | None = None
    glass_rgb: tuple[int, int, int] = (245, 245, 245)
    calibration: StainCalibration | None = None
    error: Judge | None = None
    """What made a cell wrong when confidence was calibrated."""
    against_baselines: Standing | None = None
    """On held-out tissue. Bundles of format 1 don't say."""

    @property
    def judged_by(self) -> Judge:
        return self.error or usual_judge(self.kind)

    @property
    def is_marker(self) -> bool:
        """Whether its picture is composed from a marker's maps, and not painted."""
        return self.decoder.network == MARKER_DECODER


class Manifest(Record):
    format_version: Literal[1, 2] = 2
    name: Name
    version: Name
    architecture: str
    trained: bool
    mpp: float = Field(gt=0)
    window_px: int = Field(gt=0)
    lattice_px: int = Field(gt=0)
    """The generator's total stride: window origins and sides are multiples of it."""
    halo_px: int | None = None
    """Set when the networks keep no per-window statistics, so that overlapping windows can share one pass
    over a block with this much context around it."""
    encoder: Part | None = None
    he_decoder: Part | None = None
    he_discriminator: Part | None = None
    scale_gauge: Part | None = None
    corrects_lamp: bool = False
    """Whether each slide's glass is brought to WHITE first, as it was in training."""
    calibration: InputCalibration | None = None
    stains: tuple[Stain, ...] = Field(min_length=1)
    trained_on: tuple[str, ...] = ()
    """The fingerprints of the slides that it learned from, and of their datasets."""
    calibrated_on: tuple[str, ...] = ()
    """Those of the held-out slides that set its thresholds."""

    def select(self, names: Iterable[str]) -> tuple[Stain, ...]:
        """The named stains, whatever their letter case, in the order given and once each."""
        chosen = {}
        for name in names:
            stain = self.stain_called(name)
            if stain is None:
                valid = ", ".join(each.name for each in self.stains)
                raise PolystainError(
                    "unknown_stain", f"model {self.name} has no stain {name!r}; it has {valid}"
                )
            chosen[stain.name] = stain
        return tuple(chosen.values())

    def stain_called(self, name: str) -> Stain | None:
        return next((stain for stain in self.stains if same_name(stain.name) == same_name(name)), None)

    def with_standings(self, standings: Mapping[str, Standing]) -> Self:
        """By the stains' names."""
        stains = (
            stain.model_copy(update={"against_baselines": standings.get(stain.name, stain.against_baselines)})
            for stain in self.stains
        )
        return self.model_copy(update={"stains": tuple(stains)})

    def parts(self) -> list[Part]:
        found = [self.encoder, self.he_decoder, self.he_discriminator, self.scale_gauge]
        for each in self.stains:
            found += [each.encoder, each.decoder, each.discriminator, each.error_head, each.familiarity_head]
        return [part for part in found if part]
