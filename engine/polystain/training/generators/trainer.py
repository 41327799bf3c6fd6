"""A training step of painted stains, for every architecture and every choice of losses."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn import functional as F

from polystain.training.colour import recolour
from polystain.training.generators.batches import Data, StainData
from polystain.training.generators.domains import Domain
from polystain.training.generators.objective import Terms, Translation
from polystain.training.losses.contrastive import PatchSampler
from polystain.training.optimising import descend, mixed_precision, rank, seeded
from polystain.training.palette import Palette
from polystain.training.recipe import Recipe
from polystain.training.sources import draw
from polystain.training.tiles import tiles
from polystain_models.bundle import Bundle
from polystain_models.networks.base import Decoder, Discriminator, Encoder
from polystain_models.networks.registry import ARCHITECTURES
from polystain_models.weights import load_part


class Trainer:
    def __init__(self, recipe: Recipe, data: Data, device: torch.device, base: Bundle | None = None) -> None:
        """With a `base`, its H&E encoder and decoder are used and stay as they are, and its decoders of these
        stains go on learning."""
        self.recipe, self.data, self.device = recipe, data, device
        self.rank = rank()
        self._autocast = mixed_precision(recipe, device)
        seeded(recipe.seed)
        shape = ARCHITECTURES[recipe.architecture]
        if base:
            parts = base.manifest.encoder, base.manifest.he_decoder, base.manifest.he_discriminator
            encoder, decoder, discriminator = (load_part(base.folder, part) for part in parts if part)
        else:
            encoder, decoder, discriminator = shape.encoder(), shape.decoder(), shape.he_discriminator()
        assert isinstance(encoder, Encoder)
        assert isinstance(decoder, Decoder)
        assert isinstance(discriminator, Discriminator)
        self.encoder = encoder
        self.he = Domain(
            recipe, device, Palette(data.he), decoder, discriminator, encoder, frozen=base is not None
        )
        self.stains = {
            stain.name: Domain(
                recipe,
                device,
                Palette(own.train.stained),
                shape.decoder(),
                shape.discriminator(),
                shape.encoder() if stain.losses.two_way else None,
                PatchSampler(encoder.layer_channels) if stain.losses.contrastive else None,
                learned=_painter(base, stain.name) if base else None,
            )
            for stain, own in zip(recipe.stains, data.stains, strict=True)
        }

    @property
    def domains(self) -> list[Domain]:
        return [self.he, *self.stains.values()]

    def step(self, number: int, progress: float) -> dict[str, float]:
        """One iteration: every stain in random order, then the H&E's own updates. Returns the losses."""
        recipe = self.recipe
        # All processes must take the same path through the networks, each with its own tiles.
        together = np.random.default_rng([recipe.seed, number])
        rng = seeded(recipe.seed, number, 1 + self.rank)
        for domain in self.domains:
            domain.set_rate(recipe.rate(progress))
        visits = [data for data in self.data.stains for _ in range(data.stain.visits)]
        log: Terms = {}
        for index in together.permutation(len(visits)):
            data = visits[index]
            terms = self._visit(self._translate(data, together, rng, progress))
            log |= {f"{data.stain.name}/{name}": value.detach() for name, value in terms.items()}
        if not self.he.frozen:
            if recipe.he_regularisation_every and (number + 1) % recipe.he_regularisation_every == 0:
                log["HE/regularisation"] = self._regularise_he(together, rng, progress)
            if recipe.reconstruction:
                log["HE/reconstruction"] = self._reconstruct_he(rng)
        for domain in self.domains:
            domain.update_average(min(recipe.average, number / (number + 9)))
        return {name: float(value) for name, value in log.items()}

    def _translate(
        self, data: StainData, together: np.random.Generator, rng: np.random.Generator, progress: float
    ) -> Translation:
        batch = data.batch(together.random() < data.paired_share, rng, self.device)
        return Translation(self.he, self.stains[data.stain.name], data.stain, batch, self._autocast, progress)

    def _visit(self, translation: Translation) -> Terms:
        domains = self.he, translation.stain

        def update_generators() -> Terms:
            return _apply(translation.generator_terms(), (each.generator_optimiser for each in domains))

        def update_discriminators() -> Terms:
            return _apply(
                translation.discriminator_terms(), (each.discriminator_optimiser for each in domains)
            )

        if self.recipe.discriminator_first:
            return update_discriminators() | update_generators()
        return update_generators() | update_discriminators()

    def _regularise_he(
        self, together: np.random.Generator, rng: np.random.Generator, progress: float
    ) -> Tensor:
        """Eq. 16: only the H&E encoder and decoder learn from the mean loss over all stains."""
        weights = self.he.generator_optimiser.param_groups[0]["params"]
        total = torch.zeros((), device=self.device)
        for data in self.data.stains:  # gradients add up stain by stain, so one graph is held at a time
            terms = self._translate(data, together, rng, progress).generator_terms()
            if terms:
                loss = torch.stack(list(terms.values())).sum() / len(self.data.stains)
                loss.backward(inputs=weights)
                total += loss.detach()
        descend(None, [self.he.generator_optimiser])
        return total

    def _reconstruct_he(self, rng: np.random.Generator) -> Tensor:
        """Keeps all that is in any H&E in the features, for the familiarity heads and for stains added later."""
        recipe = self.recipe
        he = tiles(draw(self.data.he, -(-recipe.batch // 2), rng), recipe.tile_px, rng, self.device)
        he = recolour(he, 2 * recipe.colour_jitter)
        with self._autocast:
            again = self.he.decoder(self.encoder(he))
        loss = recipe.reconstruction * F.l1_loss(again.float(), he)
        descend(loss, [self.he.generator_optimiser])
        return loss.detach()

    def checkpoint(self) -> dict[str, Any]:
        histories: list[Any] = [[domain.history.state_dict() for domain in self.domains]]
        if distributed.is_initialized():
            own, histories = histories[0], [None] * distributed.get_world_size()
            distributed.all_gather_object(histories, own)
        return {"domains": [domain.checkpoint() for domain in self.domains], "histories": histories}

    def restore(self, state: dict[str, Any]) -> None:
        histories = state["histories"][self.rank % len(state["histories"])]
        for domain, saved, history in zip(self.domains, state["domains"], histories, strict=True):
            domain.restore(saved)
            domain.history.load_state_dict(history)


def _painter(base: Bundle, name: str) -> Decoder | None:
    stain = base.manifest.stain_called(name)
    decoder = load_part(base.folder, stain.decoder) if stain and not stain.encoder else None
    return decoder if isinstance(decoder, Decoder) else None


def _apply(terms: Terms, optimisers: Iterable[torch.optim.Optimizer]) -> Terms:
    if terms:
        descend(torch.stack(list(terms.values())).sum(), optimisers)
    return terms
