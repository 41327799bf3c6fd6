import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import numpy as np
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


PROGRAM = """
import logging, multiprocessing, sys
import numpy as np
import polystain

def stain():
    polystain.Stainer(sys.argv[1]).stain_array(np.load(sys.argv[2]), ["A"], mpp=1.0)

stain()
child = multiprocessing.get_context("fork").Process(target=stain, daemon=True)
child.start()
child.join(120)
assert child.exitcode == 0
logger = logging.getLogger("tifffile")
assert not logger.disabled and logger.level == logging.NOTSET and not logging.root.handlers
"""


@pytest.mark.slow
def test_a_program_that_has_stained_can_fork_and_keeps_its_logging(small_bundle, skin, tmp_path):
    np.save(tmp_path / "tissue.npy", skin[400:912, 400:912])
    command = [sys.executable, "-c", PROGRAM, small_bundle, tmp_path / "tissue.npy"]
    assert subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "2"}).returncode == 0
