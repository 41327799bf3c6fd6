import numpy as np
import pytest

from polystain.geometry import Region


@pytest.fixture(scope="session")
def solid(skin):
    """Makes tissue with no glass, of any size."""
    dermis = skin[Region(480, 900, 256, 256).slices]
    return lambda width, height: np.pad(dermis, ((0, height), (0, width), (0, 0)), "symmetric")[
        :height, :width
    ].copy()
