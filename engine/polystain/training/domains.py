"""The networks of one domain (H&E, or a stain) while they train."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import distributed, nn
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import spectral_norm

from polystain.device import fastest_dtype
from polystain.training.losses.adversarial import HistoryPool
from polystain.training.losses.contrastive import PatchSampler
from polystain.training.muon import Muon
from polystain.training.palette import Palette
from polystain.training.recipe import Recipe
from polystain_models.networks.base import Decoder, Discriminator, Encoder, Network
from polystain_models.networks.registry import build

AnyNetwork = TypeVar("AnyNetwork", bound=Network)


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
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.discriminator, self.sampler = (
            encoder,
            decoder,
            discriminator,
            sampler,
        )
        self.frozen, self.palette = frozen, palette
        generator = [each for each in (encoder, decoder) if each]
        normalised: list[nn.Module] = [] if recipe.spectral_norm == "none" else [discriminator]
        if recipe.spectral_norm == "all" and not frozen:
            normalised += generator
        for network in normalised:
            for module in list(network.modules()):
                if isinstance(module, nn.Conv2d):
                    spectral_norm(module)
        for network in () if frozen else (*generator, discriminator):
            palette.adopt(network)
        self.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        for network in generator:
            network.requires_grad_(not frozen)
        self._generator_weights = [p for each in (*generator, sampler) if each for p in each.parameters()]
        self.generator_optimiser = _optimiser(self._generator_weights, recipe, device)
        self.discriminator_optimiser = _optimiser(discriminator.parameters(), recipe, device)
        self.history = HistoryPool(recipe.history)
        self.averages = [weight.detach().clone() for weight in self._generator_weights]

    def set_rate(self, rate: float) -> None:
        for optimiser in (self.generator_optimiser, self.discriminator_optimiser):
            optimiser.param_groups[0]["lr"] = rate

    @torch.no_grad()
    def update_average(self, keep: float) -> None:
        if not self.frozen:
            torch._foreach_lerp_(self.averages, list(self._generator_weights), 1 - keep)

    def finished(self, network: AnyNetwork) -> AnyNetwork:
        """A copy of one of this domain's networks, with averaged weights and spectral norm folded in."""
        averages = dict(zip(map(id, self._generator_weights), self.averages, strict=True))
        averaged = copy.deepcopy(network).eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            for live, weight in zip(network.parameters(), averaged.parameters(), strict=True):
                weight.copy_(averages.get(id(live), live))
            state = {
                key: value for key, value in averaged.state_dict().items() if "parametrizations" not in key
            }
            for name, module in averaged.named_modules():
                if parametrize.is_parametrized(module):
                    state[f"{name}.weight"] = module.weight
            plain = build(network.kind, network.settings)
        plain.load_state_dict(state)
        assert isinstance(plain, type(network))
        return plain.to(self.averages[0].device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload,no-any-return]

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


def _optimiser(
    weights: Iterable[nn.Parameter], recipe: Recipe, device: torch.device
) -> torch.optim.Optimizer:
    if recipe.optimiser == "muon":
        return Muon(weights, recipe.learning_rate, recipe.betas, fastest_dtype(device))
    return torch.optim.Adam(weights, recipe.learning_rate, recipe.betas, foreach=True)


def descend(loss: torch.Tensor | None, optimisers: Iterable[torch.optim.Optimizer]) -> None:
    """One step of these optimisers, and of no other. Under torchrun, on the mean gradient of all processes.
    Without a loss, on the gradients that are there already."""
    optimisers = list(optimisers)
    weights = [p for each in optimisers for p in each.param_groups[0]["params"] if p.requires_grad]
    if loss is not None:
        loss.backward(inputs=weights)
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    if distributed.is_initialized():
        flat = torch.cat([gradient.reshape(-1) for gradient in gradients])
        distributed.all_reduce(flat)
        flat /= distributed.get_world_size()
        for gradient, mean in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()
