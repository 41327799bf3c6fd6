import numpy as np
import pytest
from PIL import Image

from polystain.training.generators.trainer import seeded
from polystain.training.sources import Source
from polystain.training.tiles import cut


@pytest.mark.parametrize("turns", ["flip", "all"])
def test_a_pair_is_cut_alike_and_keeps_its_scale(tmp_path, turns):
    rows, columns = np.mgrid[:256, :256]
    ramps = np.dstack([rows, columns, rows]).astype(np.uint8)
    for name, rgb in (("a.png", ramps), ("b.png", 255 - ramps)):
        Image.fromarray(rgb).save(tmp_path / name)
    pair, rng = [Source(tmp_path / name, 1, "case") for name in ("a.png", "b.png")], seeded(0)
    for _ in range(30):
        first, second = cut(pair, 64, rng, turns, near=np.array([128, 128])).astype(int)
        assert np.abs(first + second - 255).max() <= 1
        sides = np.array([first[63, 0] - first[0, 0], first[0, 63] - first[0, 0]])[:, :2]
        assert np.hypot(*sides.T).tolist() == [63, 63]
