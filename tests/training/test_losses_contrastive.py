import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from polystain.training.losses.contrastive import AdaptiveWeights, PatchSampler, patch_nce


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def headless(layers):
    sampler = PatchSampler([1] * layers)
    sampler.heads = nn.ModuleList([nn.Identity()] * layers)
    return sampler


def test_loss_on_two_patches_is_the_value_worked_by_hand():
    keys = torch.eye(2).view(1, 2, 1, 2)
    queries = torch.tensor([[3.0, 4.0], [0.0, 1.0]]).T.reshape(1, 2, 1, 2)
    first, second = math.log1p(math.exp((0.8 - 0.6) / 0.07)), math.log1p(math.exp(-1 / 0.07))
    assert patch_nce(headless(1), [queries], [keys]) == pytest.approx((first + second) / 2)
    # Similarities 0.6 and 1, half-way through training: weights 0.8 and 1, before scaling.
    weighted = patch_nce(headless(1), [queries], [keys], AdaptiveWeights(schedule="linear"), 0.5)
    assert weighted == pytest.approx((0.8 * first + second) / 1.8)


def test_loss_is_cross_entropy_within_each_image_averaged_over_layers():
    queries, keys = ([torch.randn(2, 3, 4, 5), torch.randn(2, 6, 2, 3)] for _ in range(2))
    terms = []
    for query_layer, key_layer in zip(queries, keys, strict=True):
        for query, key in zip(query_layer.flatten(2), key_layer.flatten(2), strict=True):
            logits = F.cosine_similarity(query[:, :, None], key[:, None, :], dim=0) / 0.07
            terms.append(F.cross_entropy(logits, torch.arange(len(logits))))
    assert patch_nce(headless(2), queries, keys) == pytest.approx(sum(terms).item() / 4, rel=1e-5)


def test_sampler_takes_256_distinct_positions_shared_by_query_key_and_batch():
    layer = torch.randn(1, 8, 20, 20).repeat(2, 1, 1, 1)
    [(queries, keys)] = PatchSampler([8])([layer], [layer])
    assert queries.shape == (2, 256, 256)
    assert len(queries[0].unique(dim=0)) == 256
    torch.testing.assert_close(queries[0], keys[1])


def test_gradient_reaches_queries_and_heads_but_not_keys():
    sampler = PatchSampler([4])
    query, key = (torch.randn(1, 4, 6, 6, requires_grad=True) for _ in range(2))
    patch_nce(sampler, [query], [key], AdaptiveWeights(weight="top"), 0.9).backward()
    assert key.grad is None
    assert all(each.grad.abs().sum() > 0 for each in [query, *sampler.parameters()])


@pytest.mark.parametrize(
    ("schedule", "progress", "expected"),
    [
        ("zero", 0.9, 0),
        ("linear", 0.3, 0.3),
        ("sigmoid", 0.5, 0.5),
        ("sigmoid", 0.7, 0.880797),
        ("lambda", 30 / 40, 0),
        ("lambda", 0.2, 0),
        ("lambda", 39 / 40, 0.9),
    ],
)
def test_schedules(schedule, progress, expected):
    assert AdaptiveWeights(schedule=schedule).strength(progress) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        ("uniform", [1, 1, 1, 1]),
        ("linear", [0, 0.2, 0.5, 1]),
        ("top", [0, 0.6, 0.866025, 1]),
        ("bell", [0.000134, 0.194186, 0.398942, 0.053991]),
    ],
)
def test_weight_functions(weight, expected):
    trust = AdaptiveWeights(weight=weight).trust(torch.tensor([-0.5, 0.2, 0.5, 1]))
    assert trust.tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("weight", ["linear", "top"])
def test_adaptive_weights_fall_where_the_pair_is_mismatched(weight):
    real = torch.randn(1, 64, 16, 16)
    generated = (real + 0.3 * torch.randn_like(real)).requires_grad_()
    real[..., 8:] = torch.randn(1, 64, 16, 8)  # the right half shows other tissue

    def pull(adaptive, progress):
        loss = patch_nce(headless(1), [generated], [real], adaptive, progress)
        return torch.autograd.grad(loss, generated)[0]

    adaptive = AdaptiveWeights(weight=weight)
    plain = pull(None, 0)
    torch.testing.assert_close(pull(adaptive, 0.5), plain)
    weights = pull(adaptive, 0.975).norm(dim=1) / plain.norm(dim=1)
    assert weights[..., 8:].mean() < 0.5 < 1.5 < weights[..., :8].mean()


def test_loss_is_zero_when_nothing_is_trusted():
    layer = torch.randn(1, 4, 3, 3)
    assert patch_nce(headless(1), [layer], [-layer], AdaptiveWeights(), 1.0) == 0


def test_loss_keeps_full_precision_under_autocast():
    sampler, query, key = PatchSampler([4]), torch.randn(1, 4, 6, 6).bfloat16(), torch.randn(1, 4, 6, 6)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = patch_nce(sampler, [query], [key])
    assert mixed.item() == pytest.approx(patch_nce(sampler, [query.float()], [key]).item(), rel=1e-6)
