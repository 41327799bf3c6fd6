import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from polystain import Stainer
from polystain.device import to_bytes, to_images
from polystain.geometry import Region
from polystain.inference.blocks import BLOCK_SQUARES, SharedRoute, cover
from polystain.inference.networks import Networks, StainNetworks
from polystain.inference.windows import BATCH, WindowRoute
from polystain.options import StainOptions
from polystain.positive import brown
from polystain.slides.open import array_slide
from polystain.slides.view import View
from polystain.tiling import Tiling
from polystain.tissue import SQUARE_PX
from polystain.trust.signals import INPUT_REALISM
from tests.data import RELEASED

CPU = torch.device("cpu")


class CellMeans:
    def cells(self, images):
        return nn.functional.avg_pool2d(images[:, :1], 16)


def networks(encoder, discriminator=None):
    for each in filter(None, (encoder, discriminator)):
        each.takes_bytes = False
    return Networks(discriminator, [StainNetworks("A", encoder, nn.Identity())], CPU, torch.float32)


def with_instance_norm():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.InstanceNorm2d(4), nn.Conv2d(4, 3, 1), nn.Tanh())


def streamed(route_type, nets, rgb, tiling, part_px, squares=None):
    view = View(array_slide(rgb, 1.0), 1.0)
    padded = view.size.reduced(16).region.scaled(16)
    image = np.zeros((padded.height, padded.width, 3), np.uint8)
    cells = np.zeros((padded.height // 16, padded.width // 16))

    def sink(piece):
        assert not image[piece.region.slices].any(), "pieces overlap"
        image[piece.region.slices] = piece.images["A"]
        cells[piece.region.reduced(16).slices] = piece.maps.get(INPUT_REALISM, 0)

    grid = view.size.reduced(SQUARE_PX)
    squares = np.ones((grid.height, grid.width), bool) if squares is None else squares
    route = route_type(nets, view, tiling)
    for part in padded.split(part_px):
        list(
            route.run(
                part, squares[part.reduced(SQUARE_PX).slices], lambda region: view.read(region).rgb, sink
            )
        )
    return image[: len(rgb), : rgb.shape[1]], cells


@torch.no_grad()
def in_memory(network, rgb, window, stride):
    """The paper's definition, written plainly."""
    height, width, _ = rgb.shape
    padded = np.pad(rgb, ((0, window), (0, window), (0, 0)), "symmetric")
    total, weight = np.zeros(padded.shape), np.zeros((*padded.shape[:2], 1))
    hamming = np.outer(np.hamming(window), np.hamming(window))[..., None]
    for y in range(0, max(height - window, 0) + stride, stride):
        for x in range(0, max(width - window, 0) + stride, stride):
            place = np.s_[y : y + window, x : x + window]
            total[place] += (
                hamming * network(to_images(padded[place][None].copy(), CPU))[0].permute(1, 2, 0).numpy()
            )
            weight[place] += hamming
    blend = total[:height, :width] / weight[:height, :width]
    return to_bytes(torch.from_numpy(blend).permute(2, 0, 1)).numpy()


def difference(a, b):
    return np.abs(a.astype(int) - b).max()


@settings(max_examples=12)
@given(
    st.integers(5, 420), st.integers(5, 420), st.sampled_from([48, 52, 100, 128]), st.sampled_from([128, 256])
)
def test_streamed_blend_equals_a_plain_one_across_part_borders(solid, width, height, stride, part_px):
    rgb, network = solid(width, height), with_instance_norm()
    tiling = Tiling(window_px=128, stride_px=stride, halo_px=0, shared=False)
    image, _ = streamed(WindowRoute, networks(network), rgb, tiling, part_px)
    assert difference(image, in_memory(network, rgb, 128, stride)) <= 1


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_skipping_glass_leaves_the_blend_on_tissue_unchanged(solid, seed):
    rgb, network = solid(500, 760), with_instance_norm()
    squares = np.random.default_rng(seed).random((6, 4)) < 0.25
    tiling = Tiling(window_px=96, stride_px=44, halo_px=0, shared=False)
    image, _ = streamed(WindowRoute, networks(network), rgb, tiling, 1024, squares)
    tissue = np.kron(squares, np.ones((SQUARE_PX, SQUARE_PX), bool))[:760, :500, None]
    assert difference(image, in_memory(network, rgb, 96, 44) * tissue) <= 1


@pytest.mark.parametrize(
    ("route", "stride", "halo"), [(WindowRoute, 52, 0), (WindowRoute, 48, 64), (SharedRoute, 48, 64)]
)
def test_an_identity_network_returns_its_input(solid, route, stride, halo):
    rgb = solid(333, 275)
    tiling = Tiling(window_px=128, stride_px=stride, halo_px=halo, shared=route is SharedRoute)
    image, _ = streamed(route, networks(nn.Identity()), rgb, tiling, 256)
    assert (image == rgb).all()


@pytest.mark.parametrize("stride", [48, 52])
def test_blended_maps_lie_on_the_cells_that_they_describe(stride):
    rgb = np.zeros((320, 320, 3), np.uint8)
    rgb[...] = np.linspace(0, 255, 320)[None, :, None]
    tiling = Tiling(window_px=128, stride_px=stride, halo_px=0, shared=False)
    _, cells = streamed(WindowRoute, networks(nn.Identity(), CellMeans()), rgb, tiling, 256)
    expected = rgb[..., 0].reshape(20, 16, 20, 16).mean((1, 3)) / 255
    assert np.abs(cells - expected)[:, :-1].max() < 0.25 * 16 / 320


class SmallMemory(nn.Module):
    def forward(self, images):
        if images.numel() > 3 * 260 * 260:
            raise torch.OutOfMemoryError
        return images


@pytest.mark.parametrize("route", [WindowRoute, SharedRoute])
def test_running_out_of_memory_means_smaller_passes(solid, route, monkeypatch):
    monkeypatch.setitem(BATCH, "cpu", 16)
    rgb = solid(512, 256)
    tiling = Tiling(window_px=128, stride_px=48, halo_px=64, shared=route is SharedRoute)
    image, _ = streamed(route, networks(SmallMemory()), rgb, tiling, 1024)
    assert (image == rgb).all()


def test_shared_work_agrees_with_window_by_window_work(skin):
    stainer = Stainer(RELEASED / "atlas-3")
    names = [stain.name for stain in stainer.bundle.manifest.stains]
    rgb = skin[Region(300, 700, 601, 533).slices]
    shared, windows = (
        stainer.stain_array(rgb, names, mpp=1.0, tiling=each, qc="warn") for each in ("auto", "windows")
    )
    for name in names:
        error = np.mean((shared[name].astype(float) - windows[name]) ** 2)
        assert 0 < error < 255**2 / 10**4.5, name


def test_both_routes_stain_the_same_cells_of_a_marker(skin):
    rgb = skin[Region(300, 700, 601, 533).slices]
    shared, windows = (
        brown(Stainer().stain_array(rgb, ["panCK"], mpp=1.0, tiling=each, qc="warn")["panCK"])
        for each in ("auto", "windows")
    )
    assert (shared != windows).sum() < 0.03 * shared.sum()


@given(st.integers(0, 2**32), st.integers(1, 20), st.integers(1, 20), st.floats(0, 1))
def test_blocks_cover_every_square_of_tissue_once(seed, width, height, share):
    squares = np.random.default_rng(seed).random((height, width)) < share
    covered = np.zeros(squares.shape, int)
    for block in cover(squares, 1.0):
        assert max(block.width, block.height) <= BLOCK_SQUARES
        covered[block.slices] += 1
    assert covered.max() <= 1
    assert (covered[squares] == 1).all()


@pytest.mark.parametrize(("window", "lattice", "stride"), [(480, 16, 192), (512, 4, 204)])
def test_sixty_percent_overlap_stays_on_the_networks_lattice(small_bundle, window, lattice, stride):
    manifest = Stainer(small_bundle).bundle.manifest.model_copy(
        update={"window_px": window, "lattice_px": lattice}
    )
    assert Tiling.choose(manifest, StainOptions(stains=["A"])).stride_px == stride
