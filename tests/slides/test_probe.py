from concurrent.futures import ThreadPoolExecutor

import pytest

from polystain import PolystainError
from polystain.slides import probe as probing
from polystain.slides.probe import probe, warm_up
from tests.data import DEMO_SLIDE
from tests.slides import samples


def test_slides_probed_at_once_each_get_their_own_answer(tmp_path):
    warm_up()
    paths = [samples.picture(tmp_path / str(width), samples.tissue(width)) for width in range(20, 28)]
    with ThreadPoolExecutor(2) as pool:
        assert [(info.width, info.mpp) for info in pool.map(probe, paths)] == [
            (w, None) for w in range(20, 28)
        ]


def test_a_picture_cut_off_at_its_very_end_is_noticed(tmp_path):
    for format in "PNG", "JPEG":
        with pytest.raises(PolystainError, match="slide_corrupt"):
            probe(samples.cut_off(samples.picture(tmp_path / "a", samples.tissue(300, 2000), format), 0.97))


def test_a_lone_mrxs_is_known_by_the_extension_that_it_had(tmp_path):
    path = samples.picture(tmp_path / "upload", samples.tissue(), "JPEG")
    with pytest.raises(PolystainError, match=r"unsupported_format.*Slidedat"):
        probe(path, 0.5, suffix=".MRXS")


@pytest.mark.parametrize(("limit", "value"), [("BASE_SECONDS", 1e-4), ("MEMORY_BYTES", 1 << 20)])
def test_a_slide_past_a_limit_is_refused_and_the_next_is_served(tmp_path, monkeypatch, limit, value):
    path = samples.tiff(tmp_path / "a", samples.tissue(), tile=(4096, 4096), compression="zstd")
    with monkeypatch.context() as patch, pytest.raises(PolystainError, match="slide_too_large"):
        patch.setattr(probing, "SECONDS_PER_BYTE", 0)
        patch.setattr(probing, limit, value)
        probe(path)
    assert probe(path).width == 300


def test_a_helper_that_died_is_replaced():
    probe(DEMO_SLIDE)
    for helper in probing._idle:
        helper.process.kill()
        helper.process.wait()
    assert probe(DEMO_SLIDE).mpp == 0.499
