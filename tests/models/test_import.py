import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from openslide import OpenSlide
from torch import nn

from polystain import Stainer
from polystain_models import catalog
from polystain_models.errors import PolystainError
from polystain_models.importers.convert import ImportOptions, import_checkpoints
from polystain_models.weights import load_part
from tests.data import DEMO_SLIDE
from tests.models import published
from tests.models.published import as_if_trained

IMAGE = torch.rand(1, 3, 96, 128, generator=torch.Generator().manual_seed(0)) * 2 - 1
CUT = {"blur_down": True, "blur_up": True}
OLD_NORM = partial(nn.InstanceNorm2d, track_running_stats=True)
close = partial(torch.testing.assert_close, atol=2e-4, rtol=1e-4)


def save(network, path, **how):
    path.parent.mkdir(exist_ok=True)
    torch.save(network.state_dict() if isinstance(network, nn.Module) else network, path, **how)
    return path


def convert(*paths, stains=("HER2",), kinds=("antibody",)):
    options = ImportOptions(name="m", version="1", mpp=0.5, stains=stains, kinds=kinds)
    return import_checkpoints(paths, options, paths[0].parent / "bundle")[0]


def stained(bundle, name="HER2"):
    [stain] = bundle.manifest.select([name])
    encoder = load_part(bundle.folder, stain.encoder or bundle.manifest.encoder)
    return load_part(bundle.folder, stain.decoder)(encoder(IMAGE))


def refusal(*paths, **options):
    with pytest.raises(PolystainError) as refused:
        convert(*paths, **options)
    assert all(each.suffix == ".pth" for each in paths[0].parent.iterdir())
    return str(refused.value)


def test_the_plain_networks_have_the_documented_keys():
    def keys(network):
        return set(network.state_dict())

    cyclegan, cut = keys(published.generator()), keys(published.generator(**CUT))
    asp = keys(as_if_trained(published.generator(blocks=6, **CUT), spectral=True))
    encoder, decoder = map(keys, published.combogan_pair())
    judge = keys(published.CombogansDiscriminator())
    assert [len(each) for each in (cyclegan, cut, asp, encoder, decoder, judge)] == [48, 52, 76, 29, 33, 34]
    assert {f"model.{n}.weight" for n in (1, 4, 7, "18.conv_block.5", 19, 22, 26)} < cyclegan
    assert {f"model.{n}.filt" for n in (7, 11, 21, 25)} | {f"model.{n}.weight" for n in (8, 22, 26, 30)} < cut
    assert {f"model.{n}.weight" for n in (5, 7, 8, 10, 12, "4.conv_block.3")} < decoder
    assert {f"model_gray.{n}.weight" for n in ("0.1", "3.2", "4.0", "4.3")} < judge
    assert {f"enc.{n}.weight" for n in (0, 3, 7, 11, 15, 19)} < keys(published.AspDiscriminator())


@pytest.mark.parametrize(
    ("variant", "spectral"),
    [
        pytest.param({}, False, id="cyclegan"),
        pytest.param({"norm": OLD_NORM, "blocks": 6}, False, id="cyclegan from old torch"),
        pytest.param({"norm": nn.BatchNorm2d, "dropout": True}, False, id="pix2pix"),
        pytest.param(CUT, False, id="cut"),
        pytest.param({"blur_down": True, "blocks": 4, "width": 6}, False, id="cut, blurred down only"),
        pytest.param({"blur_up": True}, False, id="cut, blurred up only"),
        pytest.param({"blocks": 6, **CUT}, True, id="asp"),
        pytest.param({"blocks": 6, "blur_down": True}, True, id="asp with transposed convolutions"),
    ],
)
def test_imported_generator_gives_the_originals_output(tmp_path, variant, spectral):
    original = as_if_trained(published.generator(**variant), spectral)
    bundle = convert(save(original, tmp_path / "latest_net_G.pth"))
    close(stained(bundle), original(IMAGE))
    assert bundle.manifest.stains[0].discriminator is None


def test_wrapper_prefix_and_any_file_name_are_accepted(tmp_path):
    original = as_if_trained(published.generator(blocks=2))
    wrapped = nn.DataParallel(original).cpu()  # it moves the network to a GPU, if there is one
    path = save(wrapped, tmp_path / "her2.pth")
    close(stained(convert(path)), original(IMAGE))


def test_the_old_file_format_is_refused_until_it_is_saved_again(tmp_path):
    original = as_if_trained(published.generator(blocks=2))
    path = save(original, tmp_path / "her2.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(PolystainError, match=r"unsupported_checkpoint.*before PyTorch 1\.6.*save it again"):
        convert(path)
    torch.save(torch.load(path, weights_only=False), path)
    close(stained(convert(path)), original(IMAGE))


@pytest.mark.parametrize(
    ("make", "spectral"),
    [
        pytest.param(published.patchgan, False, id="cyclegan"),
        pytest.param(partial(published.patchgan, norm=OLD_NORM), False, id="old torch"),
        pytest.param(partial(published.patchgan, halvings=4, norm=nn.BatchNorm2d), False, id="batch norm"),
        pytest.param(partial(published.patchgan, blur=True), False, id="cut"),
        pytest.param(published.AspDiscriminator, True, id="asp"),
    ],
)
def test_discriminator_beside_the_generator_comes_along(tmp_path, make, spectral):
    original = as_if_trained(make(), spectral)
    save(original, tmp_path / "40_net_D.pth")
    bundle = convert(save(published.generator(blocks=1), tmp_path / "40_net_G.pth"))
    close(load_part(bundle.folder, bundle.manifest.stains[0].discriminator)(IMAGE), [original(IMAGE)])


@pytest.mark.parametrize(("side", "other"), ["AB", "BA"])
def test_cyclegans_discriminators_go_to_the_domains_that_they_judge(tmp_path, side, other):
    judges = {each: as_if_trained(published.patchgan()) for each in "AB"}
    for each, judge in judges.items():
        save(judge, tmp_path / f"latest_net_D_{each}.pth")
    bundle = convert(save(published.generator(blocks=1), tmp_path / f"latest_net_G_{side}.pth"))
    for part, each in [
        (bundle.manifest.stains[0].discriminator, side),
        (bundle.manifest.he_discriminator, other),
    ]:
        close(load_part(bundle.folder, part)(IMAGE), [judges[each](IMAGE)])


def test_separate_generators_keep_their_own_encoders(tmp_path):
    originals = {"HER2": published.generator(blocks=2), "PAS": published.generator(blocks=6, **CUT)}
    paths = [save(each, tmp_path / name / "latest_net_G.pth") for name, each in originals.items()]
    bundle = convert(*paths, stains=tuple(originals), kinds=("antibody", "histochemical"))
    assert [stain.kind for stain in bundle.manifest.stains] == ["antibody", "histochemical"]
    for name, original in originals.items():
        close(stained(bundle, name), original(IMAGE))


@pytest.fixture
def combogan(tmp_path):
    encoders, decoders = zip(*(map(as_if_trained, published.combogan_pair()) for _ in range(3)), strict=True)
    judges = [as_if_trained(published.CombogansDiscriminator()) for _ in range(3)]
    for letter, networks in [("G", encoders + decoders), ("D", judges)]:
        for index, network in enumerate(networks):
            save(network, tmp_path / f"200_net_{letter}{index}.pth")
    save(encoders[0], tmp_path / "100_net_G0.pth")
    return encoders, decoders, judges


def test_combogan_shares_the_encoder_of_the_domain_named_he(tmp_path, combogan):
    encoders, decoders, judges = combogan
    bundle = convert(tmp_path / "200_net_G4.pth", stains=("CD3", "HE", "CD8"))
    manifest, features = bundle.manifest, encoders[1](IMAGE)
    assert [(each.name, each.encoder) for each in manifest.stains] == [("CD3", None), ("CD8", None)]
    close(stained(bundle, "CD3"), decoders[0](features))
    close(stained(bundle, "CD8"), decoders[2](features))
    close(load_part(bundle.folder, manifest.he_decoder)(features), decoders[1](features))
    close(load_part(bundle.folder, manifest.he_discriminator)(IMAGE), judges[1](IMAGE))
    close(load_part(bundle.folder, manifest.stains[1].discriminator)(IMAGE), judges[2](IMAGE))


@pytest.mark.parametrize("stains", [("HE", "CD3"), ("CD3", "CD8", "PAS"), ("HE", "CD3", "CD8", "PAS")])
@pytest.mark.usefixtures("combogan")
def test_combogan_needs_every_domain_named_and_one_of_them_he(tmp_path, stains):
    assert "has 6 generator files" in refusal(tmp_path / "200_net_G0.pth", stains=stains)


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_pickled_code_is_refused_and_never_run(tmp_path):
    path = save({"model.1.weight": Payload(tmp_path / "ran")}, tmp_path / "latest_net_G.pth")
    assert "holds Python objects" in refusal(path)
    assert not (tmp_path / "ran").exists()


def altered(changes, **variant):
    state = published.generator(blocks=1, **variant).state_dict() | changes
    return {key: value for key, value in state.items() if value is not None}


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: {"model.model.0.weight": torch.ones(4, 3, 4, 4)}, "U-Net"),
        (published.patchgan, "no residual blocks"),
        (lambda: {"epoch": 3, "net": altered({})}, "not one network's state_dict"),
        (lambda: altered({}, bands=1), r"model.1.weight has shape (4, 1, 7, 7)"),
        (lambda: altered({}, norm=partial(nn.GroupNorm, 1)), "layers that no published variant has"),
        (lambda: altered({"attention.weight": torch.ones(3)}), "such as attention.weight"),
        (lambda: altered({"model.1.bias": None}), "lacks model.1.bias"),
        (lambda: altered({"model.1.bias": torch.full([4], torch.nan)}), "training diverged"),
    ],
)
def test_checkpoint_of_another_network_is_refused_with_the_reason(tmp_path, make, reason):
    message = refusal(save(make(), tmp_path / "latest_net_G.pth"))
    assert message.startswith("unsupported_checkpoint: latest_net_G.pth")
    assert reason in message


@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
def test_file_that_is_cut_short_is_refused(tmp_path, kept):
    path = save(published.generator(blocks=1), tmp_path / "latest_net_G.pth")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert refusal(path).startswith("unsupported_checkpoint")


def arguments(tmp_path, **changes):
    path = save(published.generator(blocks=1), tmp_path / "run" / "latest_net_G.pth")
    flags = {"name": "bci", "stains": "HER2", "kind": "Antibody", "mpp": 0.46} | changes
    return ["import", path, *(f"--{flag}={value}" for flag, value in flags.items())]


def test_command_installs_the_model_and_says_what_it_left_out(tmp_path, models_command):
    save(published.patchgan(bands=6, norm=nn.BatchNorm2d), tmp_path / "run" / "latest_net_D.pth")
    command = arguments(tmp_path)
    status, out, err = models_command(*command, "--json")
    assert status == 0
    assert "conditional" in err
    bundle = catalog.by_name("bci")
    assert json.loads(out)["sha256"] == bundle.sha256
    assert (bundle.manifest.mpp, bundle.manifest.stains[0].kind) == (0.46, "antibody")
    assert "not evaluated" in bundle.card
    assert models_command(*command)[0] == 0


@pytest.mark.parametrize(
    "change",
    [
        {"stains": "../x"},
        {"stains": "HER2,ER"},
        {"stains": "H&E"},
        {"kind": "ihc"},
        {"kind": "antibody,antibody"},
        {"mpp": 40},
        {"window": 250},
        {"name": "a/b"},
    ],
    ids=str,
)
def test_command_refuses_bad_options_in_one_line(tmp_path, models_command, models_dir, change):
    status, _, err = models_command(*arguments(tmp_path, **change))
    assert (status, err.count("\n")) == (1, 1)
    assert err.startswith(f"error: invalid_field: {next(iter(change))}")
    assert not models_dir.exists()


def test_engine_stains_with_an_imported_bundle_that_has_private_encoders_and_one_discriminator(tmp_path):
    paths = [
        save(published.generator(blocks=1), tmp_path / name / "latest_net_G.pth") for name in ("ER", "PR")
    ]
    save(published.AspDiscriminator(), tmp_path / "ER" / "latest_net_D.pth")
    bundle = convert(*paths, stains=("ER", "PR"))
    with OpenSlide(DEMO_SLIDE) as slide:
        rgb = np.array(slide.read_region((900, 1200), 0, (300, 260)).convert("RGB"))
    results = Stainer(bundle.folder, "cpu").examine_array(rgb, ["ER", "PR"], mpp=0.5, qc="reject")
    assert [(each.image.shape, each.report.verdict) for each in results.values()] == [
        (rgb.shape, "unchecked")
    ] * 2
    assert not np.array_equal(results["ER"].image, results["PR"].image)
    assert results["ER"].realism.any()
    assert results["PR"].realism is None
