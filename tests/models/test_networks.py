import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from polystain.device import fastest_dtype
from polystain_models.networks.convolution import Conv, Stem, ToPixels
from polystain_models.networks.layers import InstanceNorm, PixelConv, reflect
from polystain_models.networks.paper import PaperDecoder, PaperDiscriminator, PaperEncoder
from polystain_models.networks.patch import PatchDiscriminator
from polystain_models.networks.registry import ARCHITECTURES, build
from polystain_models.networks.resnet import ResnetDecoder, ResnetEncoder
from tests.models import published

CL = torch.channels_last
GENERATORS = [(PaperEncoder, PaperDecoder), (ResnetEncoder, ResnetDecoder)]


def size(*networks):
    return sum(parameter.numel() for network in networks for parameter in network.parameters())


def test_parameter_counts_are_the_published_ones():
    paper, asp = ARCHITECTURES["paper"], ARCHITECTURES["asp"]
    with torch.device("meta"):
        assert size(paper.encoder()) == 5_099_143
        assert size(paper.decoder()) == 6_565_770
        assert size(paper.discriminator()) == 13_931_410
        assert size(paper.discriminator().luminance) == 6_964_681
        assert size(asp.encoder(), asp.decoder()) == 7_837_699
        assert size(asp.discriminator()) == 2_791_905
        assert size(ResnetEncoder(antialias=False), ResnetDecoder(4, antialias=False)) == 11_378_179


def test_initial_weights_are_the_published_ones():
    paper, asp = PaperDecoder(1, width=16), ResnetDecoder(width=16)
    assert paper.to_half.conv.weight.std().item() == pytest.approx(0.02, rel=0.03)
    assert paper.to_half.activation.weight.item() == 0.25
    xavier = 0.02 * (2 / (9 * (64 + 32))) ** 0.5
    assert asp.to_half.conv.weight.std().item() == pytest.approx(xavier, rel=0.03)
    assert not any(each.any() for name, each in paper.named_parameters() if name.endswith("bias"))


def test_taps_have_the_published_sizes():
    image = torch.zeros(1, 3, 512, 512)
    assert [tap.shape[1:] for tap in PaperDiscriminator(2)(image)] == [(2, n, n) for n in (129, 65, 33, 35)]
    assert [tap.shape[1:] for tap in PatchDiscriminator(width=2)(image)] == [(1, 14, 14)]


def test_asp_encoder_gives_the_generators_layers_0_4_8_12_and_16():
    plain = published.generator(blocks=6, blur_down=True, blur_up=True).model
    encoder, image = ResnetEncoder(width=4), torch.randn(2, 3, 32, 24)
    encoder.load_state_dict(dict(zip(encoder.state_dict(), plain[:17].parameters(), strict=True)))
    layers = encoder.layers(image)
    torch.testing.assert_close(layers, [plain[: n + 1](image) for n in (0, 4, 8, 12, 16)], atol=1e-4, rtol=0)
    assert tuple(layer.shape[1] for layer in layers) == encoder.layer_channels
    assert torch.equal(layers[-1], encoder(image))


@pytest.mark.parametrize(
    "make",
    [
        lambda: PaperDiscriminator(1),
        lambda: PatchDiscriminator(width=1),
        lambda: PatchDiscriminator(3, width=1),
        lambda: PatchDiscriminator(3, width=1, antialias=False),
    ],
    ids=["paper", "asp", "cut", "cyclegan"],
)
def test_each_cell_is_centred_on_the_pixels_that_it_judges(make):
    network = make()
    for module in network.modules():  # an averaging network: its gradient shows where it looks
        if isinstance(module, nn.Conv2d):
            nn.init.constant_(module.weight, 1 / module.weight[0].numel())
        if hasattr(module, "norm"):
            module.norm = nn.Identity()
    image = torch.ones(1, 3, 400, 464, requires_grad=True)
    cells = network.cells(image)
    assert cells.shape[2:] == (25, 29)
    [seen] = torch.autograd.grad(cells[0, :, 12, 15].sum(), image)
    for profile, cell in [(seen.sum((0, 1, 3)), 12), (seen.sum((0, 1, 2)), 15)]:
        centre = (profile * torch.arange(len(profile))).sum() / profile.sum()
        assert centre.item() == pytest.approx(16 * cell + 7.5, abs=1.01)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 5), st.integers(1, 5), st.booleans())
def test_fast_layers_equal_torchs_own_and_so_do_their_gradients(batch, channels, rows, columns, last):
    x = torch.randn(batch, channels, 4 * rows, 4 * columns)
    x = (x.contiguous(memory_format=CL) if last else x).requires_grad_()
    conv = PixelConv(channels)
    padded = F.pad(x, (3, 3, 3, 3), mode="reflect")
    for ours, plain, inputs in [
        (reflect(x, 3), padded, [x]),
        (InstanceNorm(channels)(x), F.instance_norm(x), [x]),
        (conv(x), F.conv2d(padded, conv.weight, conv.bias), [x, conv.weight, conv.bias]),
    ]:
        pull = torch.randn_like(plain)
        results = [(y, *torch.autograd.grad(y, inputs, pull, retain_graph=True)) for y in (ours, plain)]
        torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 3), st.integers(4, 21), st.integers(4, 21), st.booleans(), st.sampled_from([0.0, 0.2]))
def test_the_compact_convolutions_equal_torchs_own(batch, rows, columns, last, slope):
    torch.manual_seed(0)
    x = torch.randn(batch, 3, rows, columns).to(memory_format=CL if last else torch.contiguous_format)
    for layer in (Conv(3, 5, 3), Conv(3, 5, 4, stride=2), Stem(3, 5), ToPixels(3)):
        for weight in layer.parameters():
            nn.init.normal_(weight, std=0.1)
        sums = F.conv2d(x, layer.weight, layer.bias, layer.stride, layer.padding)
        torch.testing.assert_close(
            layer(x), F.pixel_shuffle(sums, 4) if isinstance(layer, ToPixels) else sums
        )
        expected = F.leaky_relu(sums, slope)
        torch.testing.assert_close(layer.rectified(x, slope), expected)
        dtype = fastest_dtype(x.device)
        layer.to(dtype)
        with torch.inference_mode():
            torch.testing.assert_close(
                layer.rectified(x.to(dtype), slope).float(), expected, atol=0.03, rtol=0
            )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("mean", "deviation"), [(1, 0.03), (2000, 5000)], ids=["low contrast", "huge"])
def test_half_precision_norm_is_as_exact_as_its_output_can_be(dtype, mean, deviation):
    x = (mean + deviation * torch.randn(2, 16, 256, 256)).to(dtype, memory_format=CL)
    exact = F.instance_norm(x.double())
    error = (InstanceNorm(16).to(dtype)(x) - exact).abs().mean()
    assert error < 3 * (exact.to(dtype) - exact).abs().mean()


@pytest.mark.parametrize(("encoder", "decoder"), GENERATORS)
@pytest.mark.parametrize("batch", [1, 2])
def test_generators_stay_in_channels_last_and_half_precision(encoder, decoder, batch):
    network = published.as_if_trained(nn.Sequential(encoder(width=8), decoder(width=8)))
    image = torch.rand(batch, 3, 48, 64) * 2 - 1
    exact, outputs = network(image), []
    for module in network.to(dtype=torch.float16, memory_format=CL).modules():
        module.register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    with torch.inference_mode():
        result = network(image.to(dtype=torch.float16, memory_format=CL))
    assert all(each.dtype == torch.float16 and each.is_contiguous(memory_format=CL) for each in outputs)
    assert (result - exact).abs().mean() < 0.01


@pytest.mark.parametrize(("encoder", "decoder"), GENERATORS)
@pytest.mark.parametrize("discriminator", [PaperDiscriminator, PatchDiscriminator])
def test_every_weight_trains_under_autocast_and_spectral_norm(encoder, decoder, discriminator):
    network = nn.Sequential(encoder(width=4), decoder(width=4), discriminator(width=4))
    for module in list(network.modules()):
        if isinstance(module, nn.Conv2d):
            nn.utils.parametrizations.spectral_norm(module)
    with torch.autocast("cpu", torch.bfloat16):
        taps = network(torch.randn(2, 3, 96, 96))
    sum((tap.float() - 1).square().mean() for tap in taps).backward()
    gradients = {name: each.grad for name, each in network.named_parameters() if "weight" in name}
    assert [name for name, each in gradients.items() if not 0 < each.abs().sum() < torch.inf] == []


@pytest.mark.parametrize(
    "network",
    [PaperEncoder, PaperDecoder, PaperDiscriminator, ResnetEncoder, ResnetDecoder, PatchDiscriminator],
)
def test_kind_and_settings_rebuild_a_network_whose_saved_state_is_its_parameters(network):
    first = network(width=2, affine=True)
    second = build(first.kind, first.settings)
    assert type(second) is network
    second.load_state_dict(dict(first.named_parameters()))
