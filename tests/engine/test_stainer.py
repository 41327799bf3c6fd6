import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import openslide
import pytest
import pyvips
import tifffile
import torch
from PIL import Image

from polystain import PolystainError, Stainer
from polystain.canvas import Canvas
from polystain.inference.cache import NetworkCache
from polystain.inference.networks import Networks
from polystain_models.weights import untrained_bundle
from tests.data import DEMO_SLIDE

REGION = (900, 1700, 600, 500)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    out = tmp_path_factory.mktemp("result")
    return out, Stainer("atlas", part_px=1024).stain(DEMO_SLIDE, ["panck"], out, qc="warn")


def test_the_report_lists_exactly_the_files_that_were_written(result):
    out, report = result
    assert json.loads((out / "report.json").read_text()) == report.model_dump(mode="json")
    assert {file.name for file in out.iterdir()} == {"report.json", *(file.name for file in report.files)}
    for file in report.files:
        assert hashlib.sha256((out / file.name).read_bytes()).hexdigest() == file.sha256
    assert {(file.kind, file.stain) for file in report.files} == {
        *((kind, "panCK") for kind in ("stain", "confidence", "realism", "heatmap", "positive", "regions")),
        *((kind, None) for kind in ("realism", "heatmap", "preview", "regions")),
    }


def test_three_readers_see_the_same_stain_as_the_library_returns(result, skin):
    path = result[0] / "VIRTUAL-panCK.tif"
    with openslide.OpenSlide(path) as slide:
        assert (slide.dimensions, slide.level_count) == (skin.shape[1::-1], 4)
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(1.0)
        first = np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")).astype(int)
    for other in (tifffile.imread(path, key=0), pyvips.Image.new_from_file(str(path)).numpy()):
        assert np.abs(first - other).max() <= 1
    array = Stainer("atlas").stain_array(skin, ["panCK"], mpp=1.0, qc="warn")["panCK"]
    assert np.abs(first - array).mean() < 2


def test_confidence_is_zero_on_glass_and_a_value_on_tissue(result):
    levels = tifffile.imread(result[0] / "VIRTUAL-panCK-confidence.tif", key=0)
    assert not levels[20:28, :8].any()
    assert levels[58:68, 32:42].min() >= 2
    assert (levels[levels > 1].mean() - 2) / 253 == pytest.approx(
        result[1].stains[0].mean_confidence, abs=0.01
    )


def test_nothing_is_drawn_on_glass_whatever_the_network(small_bundle, skin):
    image = Stainer(small_bundle).stain_array(skin[:600], ["A"], mpp=1.0)["A"]
    assert (image[320:448, :128] == 245).all()
    assert (image != 245).any()


def test_squares_that_turn_out_to_be_glass_are_skipped_and_change_nothing(small_bundle, skin, monkeypatch):
    counts, drawn_squares = [], Canvas.drawn_squares

    def every_square(canvas):
        counts.append(drawn_squares(canvas).mean())
        return np.ones_like(drawn_squares(canvas))

    sparing = Stainer(small_bundle).examine_array(skin[:600], ["A"], mpp=1.0)["A"]
    monkeypatch.setattr(Canvas, "drawn_squares", every_square)
    whole = Stainer(small_bundle).examine_array(skin[:600], ["A"], mpp=1.0)["A"]
    assert max(counts) < 0.8
    assert ((sparing.image == 245).all(2) != (whole.image == 245).all(2)).mean() < 1e-3
    assert np.abs(sparing.image - whole.image.astype(int)).mean() < 0.2
    assert np.abs(sparing.realism - whole.realism).mean() < 1e-3


def test_one_stain_of_eight_needs_no_file_of_the_other_seven(tmp_path, monkeypatch):
    monkeypatch.setattr("polystain.inference.networks.WARM", NetworkCache(2**30))
    bundle = untrained_bundle(tmp_path / "eight", "eight", "compact", list("ABCDEFGH"))
    for file in [*bundle.folder.glob("[A-G].*"), bundle.folder / "he_decoder.safetensors"]:
        file.unlink()
    assert (
        Stainer(bundle.folder).stain(DEMO_SLIDE, ["H"], tmp_path / "out", region=REGION).stains[0].name == "H"
    )


def test_the_encoder_runs_once_for_all_stains(small_bundle, solid):
    bundle = Stainer(small_bundle).bundle
    networks = Networks.load(bundle, bundle.manifest.stains, torch.device("cpu"), torch.float32)
    calls = []
    with networks.stains[0].encoder.register_forward_hook(lambda *_: calls.append(1)):
        outputs = networks(solid(64, 64)[None])
    assert len(calls) == 1
    assert {signal.stain for signal in outputs if signal.name == "image"} == {"A", "B"}


def test_the_cache_forgets_the_least_recently_used_network(small_bundle):
    first, second = Stainer(small_bundle).bundle.manifest.stains
    cache, place = NetworkCache(600_000), (torch.device("cpu"), torch.float32)
    kept = cache.get(small_bundle, first.decoder, *place)
    assert cache.get(small_bundle, first.decoder, *place) is kept
    cache.get(small_bundle, second.decoder, *place)
    assert cache.get(small_bundle, first.decoder, *place) is not kept


def test_changed_weights_are_refused(small_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("polystain.inference.networks.WARM", NetworkCache(2**30))
    folder = shutil.copytree(small_bundle, tmp_path / "copy")
    shutil.copyfile(folder / "B.decoder.safetensors", folder / "A.decoder.safetensors")
    with pytest.raises(PolystainError, match="invalid_bundle"):
        Stainer(folder).stain(DEMO_SLIDE, ["A"], tmp_path / "out", region=REGION)


def test_progress_rises_through_the_stages(small_bundle, tmp_path):
    seen = []
    Stainer(small_bundle).stain(
        DEMO_SLIDE, ["A"], tmp_path, region=REGION, progress=lambda *now: seen.append(now)
    )
    stages, shares = zip(*seen, strict=True)
    assert list(dict.fromkeys(stages)) == ["qc", "staining", "writing"]
    assert list(shares) == sorted(shares)


def test_a_canceled_run_leaves_nothing(small_bundle, tmp_path):
    stages = []
    hooks = {"progress": lambda stage, _: stages.append(stage), "cancel": lambda: "staining" in stages}
    with pytest.raises(PolystainError, match="canceled"):
        Stainer(small_bundle).stain(DEMO_SLIDE, ["A"], tmp_path / "a" / "b", region=REGION, **hooks)
    assert not list(tmp_path.iterdir())


def test_an_earlier_runs_stain_is_kept_apart_from_the_new_result(small_bundle, tmp_path):
    for stain in "AAB":
        Stainer(small_bundle).stain(DEMO_SLIDE, [stain], tmp_path, region=REGION)
    assert sorted(str(file.relative_to(tmp_path)) for file in tmp_path.rglob("VIRTUAL-?.tif")) == [
        "VIRTUAL-B.tif",
        "earlier-1/VIRTUAL-A.tif",
    ]
    assert json.loads((tmp_path / "earlier-1" / "report.json").read_text())["stains"][0]["name"] == "A"


@pytest.fixture(params=["unsupported_format", "unknown_stain", "mpp_missing"])
def bad_input(request, tmp_path, solid):
    (tmp_path / "notes.svs").write_text("not a slide")
    Image.fromarray(solid(64, 64)).save(tmp_path / "bare.png")
    return request.param, *{
        "unsupported_format": (tmp_path / "notes.svs", "panCK"),
        "unknown_stain": (DEMO_SLIDE, "Ki67"),
        "mpp_missing": (tmp_path / "bare.png", "panCK"),
    }[request.param]


def polystain(*arguments):
    command = [sys.executable, "-c", "from polystain_app.cli.main import main; main()", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_library_and_the_command_refuse_alike_and_leave_nothing(bad_input, tmp_path):
    code, slide, stain = bad_input
    with pytest.raises(PolystainError) as refusal:
        Stainer("atlas").stain(slide, [stain], tmp_path / "out")
    done = polystain("run", slide, "--stains", stain, "-o", tmp_path / "out")
    assert refusal.value.code == code
    assert (done.returncode, done.stderr) == (1, f"error: {refusal.value}\n")
    assert not (tmp_path / "out").exists()


def test_help_leaves_torch_unloaded():
    code = (
        "import sys, polystain, polystain_app.cli.main; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
