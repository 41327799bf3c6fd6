"""What every trainer needs: random streams, precision, optimisers, and the networks that come out."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.utils import parametrize

from polystain.device import fastest_dtype, has_bfloat16
from polystain.training.muon import Muon
from polystain.training.recipe import Run
from polystain_models.networks.base import Network
from polystain_models.networks.registry import build


def rank() -> int:
    """This process's number under torchrun."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def seeded(*keys: int) -> np.random.Generator:
    """Restart torch's random stream, and return NumPy's. Every step does this from its own number, so a
    resumed run repeats an unbroken one exactly with no random state to store."""
    rng = np.random.default_rng(keys)
    torch.manual_seed(int(rng.integers(2**62)))
    return rng


def mixed_precision(recipe: Run, device: torch.device) -> torch.autocast:
    return torch.autocast(
        device.type, torch.bfloat16, enabled=recipe.mixed_precision and has_bfloat16(device)
    )


def make_optimiser(
    weights: Iterable[nn.Parameter], recipe: Run, device: torch.device
) -> torch.optim.Optimizer:
    if recipe.optimiser == "muon":
        return Muon(weights, recipe.learning_rate, recipe.betas, fastest_dtype(device))
    return torch.optim.Adam(weights, recipe.learning_rate, recipe.betas, foreach=True)


def descend(loss: torch.Tensor | None, optimisers: Iterable[torch.optim.Optimizer]) -> None:
    """One step of these optimisers, and of no other. Under torchrun, on the mean gradient of all processes.
    Without a loss, on the gradients that are there already."""
    optimisers = list(optimisers)
    weights = [
        p for each in optimisers for group in each.param_groups for p in group["params"] if p.requires_grad
    ]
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


def finished[AnyNetwork: Network](
    network: AnyNetwork, weights: Sequence[Tensor], averages: Sequence[Tensor]
) -> AnyNetwork:
    """A copy with these `weights` replaced by their `averages`, and parametrisations folded in."""
    replaced = dict(zip(map(id, weights), averages, strict=True))
    averaged = copy.deepcopy(network).eval()
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for live, weight in zip(network.parameters(), averaged.parameters(), strict=True):
            weight.copy_(replaced.get(id(live), live))
        state = {key: value for key, value in averaged.state_dict().items() if "parametrizations" not in key}
        for name, module in averaged.named_modules():
            if parametrize.is_parametrized(module):
                state[f"{name}.weight"] = module.weight
        plain = build(network.kind, network.settings)
    plain.load_state_dict(state)
    assert isinstance(plain, type(network))
    return plain.to(live.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload,no-any-return]
