"""The networks of one domain (H&E, or a stain) while they train."""

from typing import Any

import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from polystain.training.losses.adversarial import HistoryPool
from polystain.training.losses.contrastive import PatchSampler
from polystain.training.optimising import finished, make_optimiser
from polystain.training.palette import Palette
from polystain.training.recipe import Recipe
from polystain_models.networks.base import Decoder, Discriminator, Encoder, Network


class Domain(nn.Module):
    """A stain has an encoder only if a loss translates it back to H&E, and a sampler only for contrastive losses.
    A frozen domain's encoder and decoder pass gradients on but never change."""

    def __init__(
        self,
        recipe: Recipe,
        device: torch.device,
        palette: Palette,
        decoder: Decoder,
        discriminator: Discriminator,
        encoder: Encoder | None = None,
        sampler: PatchSampler | None = None,
        frozen: bool = False,
        learned: Decoder | None = None,
    ) -> None:
        """A `learned` decoder takes the new one's place, and starts as it is."""
        super().__init__()
        self.encoder, self.decoder, self.discriminator, self.sampler = (
            encoder,
            decoder,
            discriminator,
            sampler,
        )
        self.frozen = frozen
        generator = [each for each in (encoder, None if learned else decoder) if each]
        normalised: list[nn.Module] = [] if recipe.spectral_norm == "none" else [discriminator]
        if recipe.spectral_norm == "all" and not frozen:
            normalised += generator
        for network in normalised:
            for module in list(network.modules()):
                if isinstance(module, nn.Conv2d):
                    spectral_norm(module)
        for network in () if frozen else (*generator, discriminator):
            palette.adopt(network)
        if learned:
            self.decoder = learned
            generator.append(learned)
        self.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        for network in generator:
            network.requires_grad_(not frozen)
        self._generator_weights = [p for each in (*generator, sampler) if each for p in each.parameters()]
        self.generator_optimiser = make_optimiser(self._generator_weights, recipe, device)
        self.discriminator_optimiser = make_optimiser(discriminator.parameters(), recipe, device)
        self.history = HistoryPool(recipe.history)
        self.averages = [weight.detach().clone() for weight in self._generator_weights]

    def set_rate(self, rate: float) -> None:
        for optimiser in (self.generator_optimiser, self.discriminator_optimiser):
            optimiser.param_groups[0]["lr"] = rate

    @torch.no_grad()
    def update_average(self, keep: float) -> None:
        if not self.frozen:
            torch._foreach_lerp_(self.averages, list(self._generator_weights), 1 - keep)

    def finished[AnyNetwork: Network](self, network: AnyNetwork) -> AnyNetwork:
        """A copy of one of this domain's networks, with averaged weights and spectral norm folded in."""
        return finished(network, self._generator_weights, self.averages)

    def checkpoint(self) -> dict[str, Any]:
        return {
            "networks": self.state_dict(),
            "generator": self.generator_optimiser.state_dict(),
            "discriminator": self.discriminator_optimiser.state_dict(),
            "averages": self.averages,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.load_state_dict(state["networks"])
        self.generator_optimiser.load_state_dict(state["generator"])
        self.discriminator_optimiser.load_state_dict(state["discriminator"])
        torch._foreach_copy_(self.averages, state["averages"])
