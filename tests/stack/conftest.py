import pytest

from tests.service.conftest import slide, stack  # noqa: F401
from tests.service.harness import Service


@pytest.fixture
def production(stack, tmp_path, small_bundle):  # noqa: F811
    """Takes settings, and gives a gateway on the real servers that has no workers yet."""
    return lambda **settings: Service(tmp_path, small_bundle.parent, stack.env(), part_px=1024, **settings)
