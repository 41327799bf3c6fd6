"""Where tests find real slides."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DEMO_SLIDE = ROOT / ".cache" / "CMU-1-Small-Region.svs"
"""H&E skin, 2220 × 2967 px at 0.499 µm/px, CC0. `make test` fetches it."""
RELEASED = ROOT / "tests" / "released"
"""What release 0.1.0 stored. Every later one must open it."""


def reference(path):
    """A file of the optional reference data beside the checkout; the test is skipped without it."""
    found = ROOT.parent / "shared" / "data" / path
    if not found.exists():
        pytest.skip(f"no reference data: {path}")
    return found
