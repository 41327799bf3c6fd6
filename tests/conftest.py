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
