import numpy as np
import pytest

from polystain.geometry import Region
from polystain.slides.open import open_slide
from polystain.slides.view import View
from tests.data import DEMO_SLIDE


@pytest.fixture(scope="session")
def skin():
    """The demo slide at 1 µm/px."""
    with open_slide(DEMO_SLIDE) as slide:
        view = View(slide, 1.0)
        return view.read(view.size.region).rgb


@pytest.fixture(scope="session")
def solid(skin):
    """Makes tissue with no glass, of any size."""
    dermis = skin[Region(480, 900, 256, 256).slices]
    return lambda width, height: np.pad(dermis, ((0, height), (0, width), (0, 0)), "symmetric")[
        :height, :width
    ].copy()
