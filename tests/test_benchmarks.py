"""A ratio means nothing unless the other script runs, and draws the same picture."""

import pytest

from tests.data import DEMO_SLIDE


@pytest.mark.slow
def test_the_peer_and_the_experts_script_draw_our_stains(tmp_path):
    from benchmarks.engine import Engine

    # At the model's µm/px, because each program resamples in its own way.
    slide = Engine(DEMO_SLIDE, tmp_path).made(1000, 1000)
    engine = Engine(slide, tmp_path)
    assert engine.against_peer(engine.atlas, slide, engine.all_stains, repeats=1)["agreement_db"] > 35
    assert engine.expert()["float32"]["agreement_db"] > 35
