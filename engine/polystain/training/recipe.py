"""A training recipe: the data, the networks and the losses. docs/training.md describes every field."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from polystain.training.losses.contrastive import AdaptiveWeights
from polystain.training.losses.masks import DAB, HsvRange
from polystain_models.errors import PolystainError
from polystain_models.manifest import Judge, Name, StainKind, StainName, check_distinct, usual_judge
from polystain_models.networks.registry import ARCHITECTURES
from polystain_models.schema import Record

Share = Annotated[float, Field(ge=0, le=1)]
Turns = Literal["flip", "all"]
TileSide = Annotated[int, Field(ge=64, multiple_of=16)]
Folder = Annotated[Path, AfterValidator(lambda folder, info: ((info.context or Path()) / folder).resolve())]


class Losses(Record):
    """The weight of each term; 0 leaves it out."""

    adversarial: NonNegativeFloat = 1.0
    # The multi-staining paper
    cycle: NonNegativeFloat = 0.0
    supervised: NonNegativeFloat = 0.0
    identity: NonNegativeFloat = 0.0
    latent: NonNegativeFloat = 0.0
    forward: NonNegativeFloat = 0.0
    masks: bool = False
    # The ASP paper
    patch_nce: NonNegativeFloat = 0.0
    supervised_nce: NonNegativeFloat = 0.0
    adaptive: AdaptiveWeights | None = None
    pyramid: NonNegativeFloat = 0.0
    # Ours, for consecutive sections
    pooled: NonNegativeFloat = 0.0
    positivity: NonNegativeFloat = 0.0
    structure: NonNegativeFloat = 0.0
    structure_channel: Literal["haematoxylin", "luminance"] = "haematoxylin"
    grid: NonNegativeFloat = 0.0
    glass: NonNegativeFloat = 0.0

    @property
    def two_way(self) -> bool:
        """Whether the stain needs an encoder of its own."""
        return bool(self.cycle or self.latent or self.identity)

    @property
    def contrastive(self) -> bool:
        return bool(self.patch_nce or self.supervised_nce)


class StainRecipe(Record):
    name: StainName
    kind: StainKind
    data: Folder
    pairs: bool = True
    """False treats pairs as unpaired patches."""
    visits: PositiveInt = 1
    mask: HsvRange = DAB
    favour_masked: Share = 0.0
    """The share of paired tiles that are placed on the mask, so that rare positive structures are learned."""
    error: Judge | None = None
    losses: Losses

    @property
    def judged_by(self) -> Judge:
        return self.error or usual_judge(self.kind)


class Trust(Record):
    input_steps: NonNegativeInt | None = None
    head_tiles: Annotated[int, Field(ge=8)] = 1000


class Run(Record):
    """What both kinds of recipe say."""

    name: Name
    version: Name = "1"
    architecture: str = "compact"
    mpp: PositiveFloat
    """The model's µm/px. Patches at another resolution are resampled."""
    data_mpp: PositiveFloat | None = None
    """Of patch folders that don't state theirs; `mpp` if not given."""
    tile_px: TileSide = 192
    batch: PositiveInt = 6
    steps: PositiveInt
    minutes: PositiveFloat | None = None
    """Ends the generators' training after this many minutes, if `steps` has not ended it."""
    seed: NonNegativeInt = 0
    optimiser: Literal["muon", "adam"] = "muon"
    learning_rate: PositiveFloat = 2e-3
    betas: tuple[Share, Share] = (0.8, 0.99)
    decay_from: Annotated[float, Field(ge=0, lt=1)] = 0.5
    average: Annotated[float, Field(ge=0, lt=1)] = 0.995
    mixed_precision: bool = True
    reconstruction: NonNegativeFloat = 1.0
    further_he: tuple[Folder, ...] = ()
    further_stained: tuple[Folder, ...] = ()
    checkpoint_every: PositiveInt = 250
    card: str = ""
    trust: Trust = Trust()

    @property
    def input_steps(self) -> int:
        return min(self.steps, 4000) if self.trust.input_steps is None else self.trust.input_steps

    @property
    def stain_names(self) -> list[str]:
        raise NotImplementedError

    @property
    def folders(self) -> list[Path]:
        """Those that its stains learn from."""
        return []

    def rate(self, progress: float) -> float:
        return self.learning_rate * min(1, (1 - progress) / (1 - self.decay_from))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.architecture not in ARCHITECTURES:
            raise ValueError(f"architecture must be one of {', '.join(ARCHITECTURES)}")
        check_distinct(self.stain_names)
        return self


class Recipe(Run):
    """Stains that are painted, and learned from pictures of the real ones."""

    spectral_norm: Literal["none", "discriminators", "all"] = "discriminators"
    discriminator_first: bool = False
    history: NonNegativeInt = 0
    turns: Turns = "all"
    colour_jitter: NonNegativeFloat = 0.7
    he_regularisation_every: NonNegativeInt = 0
    stains: tuple[StainRecipe, ...] = Field(min_length=1)

    @property
    def stain_names(self) -> list[str]:
        return [stain.name for stain in self.stains]

    @property
    def folders(self) -> list[Path]:
        return [stain.data for stain in self.stains]


class Marker(Record):
    name: StainName
    nuclear: bool = False
    """Whether DAB is drawn on a positive cell's nucleus, and not around it."""
    scattered: bool = False
    """Whether it marks single cells among others, and not sheets of them."""


class Labelled(Record):
    data: Folder
    share: PositiveFloat = 1.0
    """How often it is drawn from, against the others' shares."""


class Teacher(Record):
    model: str = "facebook/dinov2-small"
    """A DINOv2 network: its name at Hugging Face, or its folder."""
    steps: PositiveInt = 3000


class MarkerRecipe(Run):
    """Antibody stains that are composed, and learned from labels of where their markers are."""

    architecture: Literal["compact"] = "compact"
    tile_px: TileSide = 128
    batch: Annotated[int, Field(gt=0, multiple_of=4)] = 32
    betas: tuple[Share, Share] = (0.9, 0.99)
    markers: tuple[Marker, ...] = Field(min_length=1)
    labelled: tuple[Labelled, ...] = Field(min_length=1)
    teacher: Teacher | None = None

    @property
    def stain_names(self) -> list[str]:
        return [marker.name for marker in self.markers]

    @property
    def folders(self) -> list[Path]:
        return [each.data for each in self.labelled]


class InputRecipe(Run):
    """H&E alone, to which another model's input QC is adapted."""

    further_he: tuple[Folder, ...] = Field(min_length=1)

    @property
    def stain_names(self) -> list[str]:
        return []


def read_recipe(path: Path, minutes: float | None = None) -> Run:
    """Paths count from the recipe's folder, and each stain's losses start from the recipe's `[losses]`."""
    try:
        fields: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise PolystainError("invalid_recipe", f"{path} can't be read as TOML: {error}") from error
    fields |= {} if minutes is None else {"minutes": minutes}
    if "further_he" in fields and not fields.keys() & {"markers", "stains"}:
        return InputRecipe.parse(fields, "invalid_recipe", path.parent)
    if "markers" in fields:
        if "stains" in fields:
            raise PolystainError(
                "invalid_recipe", "train [[markers]] first, and add [[stains]] to that model with --from"
            )
        return MarkerRecipe.parse(fields, "invalid_recipe", path.parent)
    try:
        common = fields.pop("losses", {})
        fields["stains"] = [
            stain | {"losses": common | stain.get("losses", {})} for stain in fields.get("stains", [])
        ]
    except (TypeError, AttributeError) as error:
        raise PolystainError(
            "invalid_recipe", "write each stain as [[stains]], and losses as tables"
        ) from error
    return Recipe.parse(fields, "invalid_recipe", path.parent)
