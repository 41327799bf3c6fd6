"""A training recipe: the data, the networks and the losses. docs/training.md describes every field."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from polystain.training.losses.contrastive import AdaptiveWeights
from polystain.training.losses.masks import DAB, HsvRange
from polystain_models.errors import PolystainError
from polystain_models.manifest import Name, StainKind, StainName
from polystain_models.networks.registry import ARCHITECTURES
from polystain_models.schema import Record

Share = Annotated[float, Field(ge=0, le=1)]
Turns = Literal["flip", "all", "any"]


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
    positive_cells: NonNegativeFloat = 0.0
    placement: NonNegativeFloat = 0.0
    texture: NonNegativeFloat = 0.0
    structure: NonNegativeFloat = 0.0
    structure_channel: Literal["haematoxylin", "luminance"] = "haematoxylin"
    cytoplasm: NonNegativeFloat = 0.0
    grid: NonNegativeFloat = 0.0
    glass: NonNegativeFloat = 0.0
    steadiness: NonNegativeFloat = 0.0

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
    data: Path
    pairs: bool | Literal["distant"] = True
    """False treats pairs as unpaired patches. `distant` adds poor matches to them, and measures no error on any."""
    visits: PositiveInt = 1
    mask: HsvRange = DAB
    favour_masked: Share = 0.0
    """The share of paired tiles that are placed on the mask, so that rare positive structures are learned."""
    other_he: Share = 0.0
    """The share of batches whose H&E is of any case in the recipe, so that other tissue keeps the stain's colours."""
    error: Literal["dab", "colour"] | None = None
    losses: Losses

    @property
    def judged_by(self) -> str:
        return self.error or ("dab" if self.kind == "antibody" else "colour")


class Trust(Record):
    input_steps: NonNegativeInt | None = None
    head_tiles: Annotated[int, Field(ge=8)] = 1000


class Recipe(Record):
    name: Name
    version: Name = "1"
    architecture: str = "compact"
    mpp: PositiveFloat
    """The model's µm/px. Patches at another resolution are resampled."""
    data_mpp: PositiveFloat | None = None
    """Of patch folders that don't state theirs; `mpp` if not given."""
    tile_px: Annotated[int, Field(ge=64, multiple_of=16)] = 192
    batch: PositiveInt = 6
    steps: PositiveInt
    minutes: PositiveFloat | None = None
    """Ends the generators' training after this much processor time, if `steps` has not ended it."""
    seed: NonNegativeInt = 0
    optimiser: Literal["muon", "adam"] = "muon"
    learning_rate: PositiveFloat = 2e-3
    betas: tuple[Share, Share] = (0.8, 0.99)
    decay_from: Annotated[float, Field(ge=0, lt=1)] = 0.5
    average: Annotated[float, Field(ge=0, lt=1)] = 0.995
    mixed_precision: bool = True
    spectral_norm: Literal["none", "discriminators", "all"] = "discriminators"
    discriminator_first: bool = False
    history: NonNegativeInt = 0
    turns: Turns = "all"
    colour_jitter: NonNegativeFloat = 0.7
    he_regularisation_every: NonNegativeInt = 0
    reconstruction: NonNegativeFloat = 1.0
    further_he: tuple[Path, ...] = ()
    further_stained: tuple[Path, ...] = ()
    checkpoint_every: PositiveInt = 250
    card: str = ""
    trust: Trust = Trust()
    stains: tuple[StainRecipe, ...] = Field(min_length=1)

    @property
    def input_steps(self) -> int:
        return min(self.steps, 4000) if self.trust.input_steps is None else self.trust.input_steps

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.architecture not in ARCHITECTURES:
            raise ValueError(f"architecture must be one of {', '.join(ARCHITECTURES)}")
        if len({stain.name.casefold() for stain in self.stains}) < len(self.stains):
            raise ValueError("two stains have the same name")
        return self


def read_recipe(path: Path) -> Recipe:
    """Paths count from the recipe's folder, and each stain's losses start from the recipe's `[losses]`."""
    try:
        fields: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise PolystainError("invalid_recipe", f"{path} can't be read as TOML: {error}") from error
    try:
        common = fields.pop("losses", {})
        fields["stains"] = [
            stain | {"losses": common | stain.get("losses", {})} for stain in fields.get("stains", [])
        ]
    except (TypeError, AttributeError) as error:
        raise PolystainError(
            "invalid_recipe", "write each stain as [[stains]], and losses as tables"
        ) from error
    recipe = Recipe.parse(fields, "invalid_recipe")

    def anchored(folder: Path) -> Path:
        return (path.parent / folder).resolve()

    return recipe.model_copy(
        update={
            "stains": tuple(each.model_copy(update={"data": anchored(each.data)}) for each in recipe.stains),
            "further_he": tuple(map(anchored, recipe.further_he)),
            "further_stained": tuple(map(anchored, recipe.further_stained)),
        }
    )
