import shutil

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from polystain.datasets.layout import read_rgb
from polystain_models.errors import PolystainError
from polystain_service.reviews.blinding import blind, choose_patches, write_cases


def blockiness(rgb):
    """How much larger the steps are at JPEG's block borders than elsewhere."""
    steps = np.abs(np.diff(rgb.astype(float), axis=1)).mean((0, 2))
    return steps[7::8].mean() / steps.mean()


def test_real_and_virtual_have_one_size_in_pixels_and_bytes(dataset):
    he = read_rgb(dataset / "valA/patch0.jpg")
    pngs = blind(he, dataset / "valB/patch0.jpg", [np.zeros((96, 96, 3), np.uint8), he])
    assert len(pngs) == 4
    assert {imagecodecs.png_decode(png).shape for png in pngs} == {(64, 64, 3)}
    assert len({len(png) for png in pngs}) == 1


def test_a_real_jpegs_blocks_appear_in_the_virtual_stain_too(dataset, tmp_path):
    clean = read_rgb(dataset / "valA/patch0.jpg")[3:, 3:]
    Image.fromarray(clean).save(tmp_path / "real.jpg", quality=30)
    _, real, virtual = map(imagecodecs.png_decode, blind(clean, tmp_path / "real.jpg", [clean]))
    assert blockiness(real) > blockiness(clean) + 0.15
    assert blockiness(virtual) == pytest.approx(blockiness(real), abs=0.02)


def test_only_held_out_pairs_are_drawn(dataset, tmp_path):
    folder = shutil.copytree(dataset, tmp_path / "A")
    for side in "AB":
        shutil.copytree(folder / f"val{side}", folder / f"train{side}")
    (folder / "valB/patch1.jpg").unlink()
    names, same_section = write_cases(
        choose_patches(folder, None), [np.copy], 20, 0, tmp_path, lambda share: None
    )
    assert sorted(names) == ["patch0", "patch2"] and same_section


def test_one_stains_truth_never_stands_in_for_anothers(dataset, tmp_path):
    shutil.copytree(dataset, tmp_path / "PAS")
    assert choose_patches(tmp_path, "pas").name == "PAS"
    with pytest.raises(PolystainError, match=r"unknown_stain.*PAS"):
        choose_patches(tmp_path, "Jones")
    with pytest.raises(PolystainError, match=r"unknown_stain.*PAS"):
        choose_patches(tmp_path / "PAS", "Jones")
