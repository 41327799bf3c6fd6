import numpy as np
import pytest
from PIL import Image

from polystain.geometry import Region
from polystain.slides.open import open_slide
from polystain.slides.view import View
from tests.data import DEMO_SLIDE


@pytest.fixture(scope="session")
def patches(tmp_path_factory):
    """Two patch folders from the demo slide. The "stain" is the H&E with its channels in another order."""
    root = tmp_path_factory.mktemp("patches")
    with open_slide(DEMO_SLIDE) as slide:
        view = View(slide, 1.0)
        for name, top, channels in (("brown", 900, [0, 2, 1]), ("blue", 500, [1, 0, 2])):
            for index, square in enumerate(Region(480, top, 256, 384).split(128)):
                he, split = view.read(square).rgb, "val" if index > 3 else "train"
                # The first patch's sides have different names, so it is unpaired.
                for side, rgb in (("A", he), ("B", np.ascontiguousarray(he[..., channels]))):
                    folder = root / name / f"{split}{side}"
                    folder.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(rgb).save(folder / f"{index or side}.png")
    return root


@pytest.fixture
def write_recipe(patches, tmp_path):
    def write(settings="", losses="pooled = 4", stains=("brown",), steps=2, tile_px=64):
        text = f'name = "own"\nmpp = 1.0\nsteps = {steps}\nbatch = 1\ntile_px = {tile_px}\n{settings}\n'
        text += f"[trust]\ninput_steps = 1\nhead_tiles = 8\n[losses]\n{losses}\n"
        for stain in stains:
            text += f'[[stains]]\nname = "{stain}"\nkind = "antibody"\ndata = "{patches / stain}"\n'
        path = tmp_path / "recipe.toml"
        path.write_text(text)
        return path

    return write
