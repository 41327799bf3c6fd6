"""The wide convolutions with fewer products, against the plain ones."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from polystain.inference.cache import NetworkCache
from polystain_models.networks.layers import ReflectedConv
from polystain_models.networks.winograd import with_fewer_products
from polystain_models.weights import load_part, untrained_bundle


@settings(max_examples=15)
@given(st.integers(1, 2), st.integers(2, 45), st.integers(2, 45), st.booleans())
@torch.no_grad()
def test_any_size_gives_the_plain_sums(count, height, width, channels_last):
    torch.manual_seed(0)
    plain, x = torch.nn.Sequential(ReflectedConv(128, 24, 3)), torch.randn(count, 128, height, width)
    fast = with_fewer_products(copy.deepcopy(plain))
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    assert not isinstance(fast[0], ReflectedConv)
    torch.testing.assert_close(fast(x), plain(x), rtol=0, atol=5e-5)


@pytest.mark.parametrize("architecture", ["paper", "asp"])
@torch.no_grad()
def test_a_generator_as_served_gives_the_picture_that_it_was_trained_to(tmp_path, architecture):
    bundle, cache = untrained_bundle(tmp_path / "model", "own", architecture, ["A"]), NetworkCache(2**30)
    (stain,) = bundle.manifest.stains
    served = trained = torch.rand(1, 3, 72, 104, generator=torch.Generator().manual_seed(0)) * 2 - 1
    for part in (stain.encoder or bundle.manifest.encoder, stain.decoder):
        served = cache.get(bundle.folder, part, torch.device("cpu"), torch.float32)(served)
        trained = load_part(bundle.folder, part)(trained)
    assert 0 < (served - trained).abs().max() < 0.1 / 127.5
