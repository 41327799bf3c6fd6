import numpy as np
import pytest
import torch
from PIL import Image

from polystain.training.batches import Data
from polystain.training.recipe import read_recipe
from polystain.training.sources import Source
from polystain.training.tiles import cut
from polystain.training.trainer import Trainer, seeded


@pytest.mark.parametrize(("turns", "slanted"), [("flip", False), ("all", False), ("any", True)])
def test_a_pair_is_cut_alike_and_keeps_its_scale(tmp_path, turns, slanted):
    rows, columns = np.mgrid[:256, :256]
    ramps = np.dstack([rows, columns, rows]).astype(np.uint8)
    for name, rgb in (("a.png", ramps), ("b.png", 255 - ramps)):
        Image.fromarray(rgb).save(tmp_path / name)
    pair, rng = [Source(tmp_path / name, 1, "case") for name in ("a.png", "b.png")], seeded(0)
    slants = []
    for _ in range(30):
        first, second = cut(pair, 64, rng, turns, near=np.array([128, 128])).astype(int)
        assert np.abs(first + second - 255).max() <= 1
        sides = np.array([first[63, 0] - first[0, 0], first[0, 63] - first[0, 0]])[:, :2]
        assert np.hypot(*sides.T) == pytest.approx([63, 63], rel=0.13)
        slants.append(np.abs(sides).min() > 5)
    assert any(slants) == slanted
    assert not all(slants)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_other_he_takes_its_share_of_the_batches_and_is_never_paired(write_recipe, tmp_path, share):
    Image.new("RGB", (64, 64), "red").save(tmp_path / "red.png")
    path = write_recipe()
    path.write_text(f"{path.read_text()}other_he = {share}\n")
    recipe = read_recipe(path)
    data = Data(recipe)
    data.he = [Source(tmp_path / "red.png", 1, "other")]
    trainer, rng = Trainer(recipe, data, torch.device("cpu")), seeded(0)
    batches = [trainer._translate(data.stains[0], rng, rng, 0).batch for _ in range(100)]
    red = np.array([bool(batch.original[:, 1].max() == -1) for batch in batches])
    paired = np.array([batch.paired for batch in batches])
    assert red.mean() == pytest.approx(share, abs=0.15 if share == 0.5 else 0)
    assert not (red & paired).any()
    assert paired.mean() == pytest.approx(0.75 * (1 - share), abs=0.15)
