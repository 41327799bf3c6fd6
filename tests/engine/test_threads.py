import threading
import time
from contextlib import closing

import pytest

from polystain.threads import side_by_side


def test_steps_overlap_and_count_by_their_weights():
    both, go_on = threading.Barrier(2, timeout=10), threading.Event()
    shares = side_by_side([lambda note: both.wait(), lambda note: (both.wait(), go_on.wait(10))], [3, 1], 2)
    assert 0.75 in shares
    go_on.set()
    assert list(shares)[-1] == 1


def test_a_failed_step_stops_the_others_before_its_error_is_raised():
    started, ended = threading.Event(), []

    def failing(note):
        started.wait(10)
        raise OSError("full")

    def endless(note):
        started.set()
        try:
            while True:
                note(0.5)
                time.sleep(0.01)
        finally:
            ended.append(True)

    with pytest.raises(OSError, match="full"), closing(side_by_side([failing, endless], [1, 1], 2)) as shares:
        list(shares)
    assert ended
