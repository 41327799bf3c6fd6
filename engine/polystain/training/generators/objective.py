"""The losses of one batch of one stain. Equation numbers are the multi-staining paper's."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from polystain.training.colour import haematoxylin
from polystain.training.generators.batches import Batch
from polystain.training.generators.domains import Domain
from polystain.training.losses import guidance
from polystain.training.losses.adversarial import least_squares
from polystain.training.losses.contrastive import patch_nce
from polystain.training.losses.distance import coarse_distance, distance, pyramid_distance
from polystain.training.losses.masks import stain_mask
from polystain.training.recipe import StainRecipe
from polystain_models.networks.base import Encoder

Terms = dict[str, Tensor]


class Translation:
    """Each image is made when a loss first asks for it, so a recipe pays only for the terms that it uses."""

    def __init__(
        self,
        he: Domain,
        stain: Domain,
        recipe: StainRecipe,
        batch: Batch,
        autocast: torch.autocast,
        progress: float,
    ):
        self.he, self.stain, self.recipe, self.batch = he, stain, recipe, batch
        self.weights = recipe.losses
        self._autocast, self._progress = autocast, progress

    def _encode(self, domain: Domain, image: Tensor) -> Tensor:
        with self._autocast:
            features: Tensor = _encoder(domain)(image)
        return features

    def _decode(self, domain: Domain, features: Tensor) -> Tensor:
        with self._autocast:
            image: Tensor = domain.decoder(features)
        return image.float()

    def _layers(self, image: Tensor) -> list[Tensor]:
        """As in ASP, generated and real stains go through the H&E encoder's layers too."""
        with self._autocast:
            return _encoder(self.he).layers(image)

    def _judge(self, domain: Domain, image: Tensor, target: float, mask: Tensor | None) -> Tensor:
        with self._autocast:
            taps = domain.discriminator(image)
        return least_squares(taps, target, domain.discriminator.tap_weights, mask)

    @cached_property
    def he_features(self) -> Tensor:
        return self._encode(self.he, self.batch.he)

    @cached_property
    def stain_features(self) -> Tensor:
        return self._encode(self.stain, self.batch.stained)

    @cached_property
    def fake(self) -> Tensor:
        return self._decode(self.stain, self.he_features)

    @cached_property
    def fake_he(self) -> Tensor:
        return self._decode(self.he, self.stain_features)

    @cached_property
    def mask(self) -> Tensor | None:
        """Of the real stain. It also lies on the H&E made from that, and on the real H&E of a pair."""
        return stain_mask(self.batch.stained, self.recipe.mask) if self.weights.masks else None

    @property
    def pair_mask(self) -> Tensor | None:
        return self.mask if self.batch.paired else None

    def generator_terms(self) -> Terms:
        """Each term, weighted."""
        terms = self._multi_staining() | self._asp() | self._guidance()
        return {name: getattr(self.weights, name) * value for name, value in terms.items()}

    def _multi_staining(self) -> Terms:
        weights, he, stained = self.weights, self.batch.he, self.batch.stained
        terms = {}
        if weights.adversarial:  # eqs. 11, 12
            terms["adversarial"] = self._judge(self.stain, self.fake, 1, self.pair_mask)
            if weights.cycle:
                terms["adversarial"] = terms["adversarial"] + self._judge(self.he, self.fake_he, 1, self.mask)
        if weights.cycle or weights.latent:
            there, back = self._encode(self.stain, self.fake), self._encode(self.he, self.fake_he)
            if weights.cycle:  # eqs. 9, 10
                he_cycle = distance(self._decode(self.he, there), he, self.pair_mask)
                terms["cycle"] = he_cycle + distance(self._decode(self.stain, back), stained, self.mask)
            if weights.latent:  # ComboGAN ramps this weight up from 0
                drift = distance(there, self.he_features.detach()) + distance(
                    back, self.stain_features.detach()
                )
                terms["latent"] = self._progress * drift
        if weights.supervised and self.batch.paired:
            terms["supervised"] = distance(self.fake, stained, self.mask)
            if weights.cycle:
                terms["supervised"] = terms["supervised"] + distance(self.fake_he, he, self.mask)
        if weights.identity:
            same_he = coarse_distance(self._decode(self.he, self.he_features), he)
            terms["identity"] = same_he + coarse_distance(
                self._decode(self.stain, self.stain_features), stained
            )
        if weights.forward:
            terms["forward"] = coarse_distance(self.fake, he)
            if weights.cycle:
                terms["forward"] = terms["forward"] + coarse_distance(self.fake_he, stained)
        return terms

    def _asp(self) -> Terms:
        weights, batch, sampler = self.weights, self.batch, self.stain.sampler
        terms = {}
        supervised = weights.supervised_nce and batch.paired
        if sampler and (weights.patch_nce or supervised):
            queries = self._layers(self.fake)
            if weights.patch_nce:
                terms["patch_nce"] = patch_nce(sampler, queries, self._keys(batch.he))
            if supervised:
                keys = self._keys(batch.stained)
                terms["supervised_nce"] = patch_nce(sampler, queries, keys, weights.adaptive, self._progress)
        if weights.pyramid and batch.paired:
            terms["pyramid"] = pyramid_distance(self.fake, batch.stained)
        return terms

    @torch.no_grad()
    def _keys(self, image: Tensor) -> list[Tensor]:
        return self._layers(image)

    def _guidance(self) -> Terms:
        weights, batch = self.weights, self.batch
        terms = {}
        if weights.pooled and batch.paired:
            terms["pooled"] = guidance.pooled_distance(self.fake, batch.stained)
        if weights.positivity and batch.paired:
            terms["positivity"] = guidance.positivity_distance(self.fake, batch.stained)
        if weights.structure:
            if weights.structure_channel == "luminance":
                made, source = self.fake.mean(1, keepdim=True), batch.original.mean(1, keepdim=True)
            else:
                made, source = haematoxylin(self.fake), haematoxylin(batch.original)
            terms["structure"] = guidance.structure_distance(made, source)
        if weights.grid:
            terms["grid"] = guidance.grid_pattern(self.fake)
        if weights.glass:
            terms["glass"] = guidance.glass_distance(self.fake, batch.original, batch.glass)
        return terms

    def discriminator_terms(self) -> Terms:
        """Eqs. 14, 15. As printed, they weight only the real image by its mask, which biases the discriminator
        towards "real"; here a generated stain is weighted by its own mask."""
        if not self.weights.adversarial:
            return {}
        with parametrize.cached():
            fake = self.stain.history.swap(self.fake.detach())
            fake_mask = stain_mask(fake, self.recipe.mask) if self.weights.masks else None
            loss = self._judge(self.stain, self.batch.stained, 1, self.mask)
            loss = loss + self._judge(self.stain, fake, 0, fake_mask)
            if self.weights.cycle:
                fake_he = self.he.history.swap(self.fake_he.detach())
                loss = (
                    loss
                    + self._judge(self.he, self.batch.he, 1, None)
                    + self._judge(self.he, fake_he, 0, None)
                )
        return {"discriminator": loss / 2}


def _encoder(domain: Domain) -> Encoder:
    assert domain.encoder is not None
    return domain.encoder
