import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from polystain_models import catalog
from polystain_models.bundle import Bundle
from polystain_models.errors import PolystainError
from polystain_models.install import install
from polystain_models.weights import load_part, save_part


@pytest.fixture
def variant(small_bundle, tmp_path_factory):
    """Copies the small bundle, with these fields of its manifest changed."""

    def make(**changes):
        folder = shutil.copytree(small_bundle, tmp_path_factory.mktemp("variant") / "bundle")
        manifest = folder / "manifest.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))
        return folder

    return make


def test_added_bundle_is_found_by_name_and_outlives_its_source(variant, models_command):
    source = variant()
    expected = Bundle.open(source).sha256
    (source / "notes.txt").write_text("not part of the bundle")
    assert [models_command("add", source)[0] for _ in range(2)] == [0, 0]
    shutil.rmtree(source)
    bundle = catalog.by_name("SMALL")
    assert bundle.sha256 == expected
    assert "Untrained" in bundle.card
    assert not (bundle.folder / "notes.txt").exists()
    assert "UNTRAINED" in models_command("list")[1]
    assert expected in [each["sha256"] for each in json.loads(models_command("list", "--json")[1])]


def test_name_means_the_newest_version_counted_by_number(variant):
    for version in ("9", "10", "2"):
        install(variant(version=version))
    assert catalog.by_name("small").manifest.version == "10"
    assert catalog.by_name("small@9").manifest.version == "9"


@pytest.mark.parametrize("shipped", [False, True])
def test_name_and_version_never_change_their_content(variant, monkeypatch, shipped):
    first = variant()
    if shipped:
        monkeypatch.setattr(catalog, "SHIPPED_DIR", first.parent)
    install(first)
    other_card = variant()
    (other_card / "card.md").write_text("Flawless.")
    for other in (variant(mpp=2), variant(name="Small"), other_card):
        with pytest.raises(PolystainError, match="model_exists"):
            install(other)
    assert catalog.by_name("small").sha256 == Bundle.open(first).sha256


def test_of_simultaneous_installs_one_content_wins_and_the_other_is_refused(variant, models_dir):
    sources = [variant(mpp=1), variant(mpp=2)] * 2
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(install, source) for source in sources]
    outcomes = [run.exception().code if run.exception() else run.result().sha256 for run in runs]
    assert sorted(outcomes) == sorted([catalog.by_name("small").sha256, "model_exists"] * 2)
    assert sorted(each.name for each in models_dir.iterdir()) == ["changes.jsonl", "small@0"]


def _flip_a_byte(variant):
    file = variant() / "B.decoder.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\x7f")
    return file.parent


def _lose_a_file(variant):
    file = variant() / "B.decoder.safetensors"
    file.unlink()
    return file.parent


def _encoder_with(**changes):
    return lambda variant: variant(encoder=Bundle.open(variant()).manifest.encoder.model_dump() | changes)


def _diverge(variant):
    bundle = Bundle.open(variant())
    encoder = load_part(bundle.folder, bundle.manifest.encoder)
    torch.nn.init.constant_(next(encoder.parameters()), torch.nan)
    folder = variant(encoder=save_part(bundle.folder, "diverged", encoder).model_dump())
    shutil.copy(bundle.folder / "diverged.safetensors", folder)
    return folder


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (_flip_a_byte, "does not match its hash"),
        (_lose_a_file, "lacks B.decoder"),
        (_diverge, "NaN"),
        (_encoder_with(settings={"width": 12}), "with the manifest's settings"),
        (_encoder_with(settings={"depth": 2}), "with the manifest's settings"),
        (_encoder_with(network="future"), "upgrade"),
        (_encoder_with(file="../encoder.safetensors"), "encoder.file"),
        (lambda variant: variant(encoder=None), "no encoder"),
        (lambda variant: variant().parent, "no readable manifest.json"),
    ],
)
def test_damaged_bundle_is_refused_and_leaves_nothing(variant, models_dir, damage, reason):
    with pytest.raises(PolystainError, match=f"invalid_bundle.*{reason}"):
        install(damage(variant))
    assert list(models_dir.glob("*")) == []


def test_unreadable_version_spares_other_models_but_is_not_replaced_by_an_older_one(variant, models_command):
    install(variant(name="other"))
    install(variant(version="1"))
    (install(variant(version="2")).folder / "manifest.json").write_text('{"format_version": 2}')
    assert catalog.by_name("other").manifest.name == "other"
    assert catalog.by_name("small@1").manifest.version == "1"
    with pytest.raises(PolystainError, match="invalid_bundle"):
        catalog.by_name("small")
    assert "small@2 is skipped" in models_command("list")[2]


def test_models_folder_that_cannot_be_written_is_named(variant, models_dir):
    models_dir.touch()
    with pytest.raises(PolystainError, match="can't be written"):
        install(variant())


@pytest.mark.parametrize("arch", ["compact", "asp", pytest.param("paper", marks=pytest.mark.slow)])
def test_init_writes_a_bundle_that_is_marked_untrained_and_loads(tmp_path, models_command, arch):
    assert models_command("init", "--arch", arch, "--stains", "Ki 67,", "-o", tmp_path / "new")[0] == 0
    manifest = install(tmp_path / "new").manifest
    assert (manifest.architecture, manifest.trained) == (arch, False)
    assert [stain.name for stain in manifest.stains] == ["Ki 67"]


@pytest.mark.parametrize(
    ("arch", "stains"), [("unet", "A"), ("compact", "A,a"), ("compact", "../../A"), ("compact", "")]
)
def test_init_refuses_bad_names_before_writing(tmp_path, models_command, arch, stains):
    status, _, err = models_command("init", "--arch", arch, "--stains", stains, "-o", tmp_path / "new")
    assert (status, err[:20]) == (1, "error: invalid_field")
    assert list(tmp_path.iterdir()) == []


def test_init_leaves_a_folder_that_is_in_use_alone(small_bundle, models_command):
    _, _, err = models_command("init", "--arch", "compact", "--stains", "A", "-o", small_bundle)
    assert "is not empty" in err
    assert Bundle.open(small_bundle).manifest.name == "small"
