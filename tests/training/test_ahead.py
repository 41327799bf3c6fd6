import multiprocessing
from contextlib import closing

import numpy as np
import pytest
import torch

from polystain.training.ahead import Ahead, spare_cores
from polystain_models.errors import PolystainError


def test_examples_come_for_the_step_that_is_asked_for_and_the_processes_end():
    def make(step):
        return [np.random.default_rng(step).random(3), np.full(2, step)]

    before = set(multiprocessing.active_children())
    with closing(Ahead(make, 2)) as ahead:
        for step in (5, 6, 7, 8, 2, 3):
            assert all(map(np.array_equal, ahead.take(step), make(step), strict=True))
        assert len(set(multiprocessing.active_children()) - before) == 2
    assert set(multiprocessing.active_children()) == before


def test_a_bad_patch_is_named_as_it_is_without_other_processes():
    def make(step):
        raise PolystainError("invalid_dataset", "a.png is too small")

    with (
        closing(Ahead(make, 1)) as ahead,
        pytest.raises(PolystainError, match=r"^invalid_dataset: a\.png is too small$"),
    ):
        ahead.take(0)


def test_processes_of_one_machine_share_out_its_cores(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert [spare_cores(torch.device(name)) for name in ("cpu", "cuda")] == [0, 3]
