import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def small_bundle(tmp_path_factory):
    """An untrained compact bundle with stains A and B. It has no calibration, so it refuses nothing."""
    from polystain_models.weights import untrained_bundle

    folder = tmp_path_factory.mktemp("models") / "small"
    return untrained_bundle(folder, "small", "compact", ["A", "B"]).folder


@pytest.fixture(scope="session")
def skin():
    """The demo slide at 1 µm/px."""
    from polystain.slides.open import open_slide
    from polystain.slides.view import View
    from tests.data import DEMO_SLIDE

    with open_slide(DEMO_SLIDE) as slide:
        view = View(slide, 1.0)
        return view.read(view.size.region).rgb
