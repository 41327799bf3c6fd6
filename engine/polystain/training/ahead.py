"""A step's examples, made in other processes while a GPU learns from the steps before."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from polystain_models.errors import PolystainError

MOST_PROCESSES = 15

Examples = Sequence[NDArray[Any]]


def spare_cores(device: torch.device) -> int:
    """On a CPU, the networks need them all."""
    if device.type == "cpu" or not hasattr(os, "sched_getaffinity"):
        return 0
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(cores - 1, 0), MOST_PROCESSES)


class Ahead(Dataset[Examples | PolystainError]):
    def __init__(self, make: Callable[[int], Examples], processes: int) -> None:
        """`make` must depend on the step's number alone. The processes are forked, and share what is in memory."""
        self._make, self._processes = make, processes
        self._coming: Iterator[list[Tensor] | PolystainError] | None = None
        self._next = 0

    def __getitem__(self, step: int) -> Examples | PolystainError:
        try:
            return self._make(step)
        except PolystainError as error:  # torch would make a RuntimeError of it
            return error

    def take(self, step: int) -> Examples:
        if not self._processes:
            return self._make(step)
        if self._coming is None or step != self._next:
            threads = cv2.getNumThreads()
            cv2.setNumThreads(0)  # a forked process would wait for threads that it doesn't have
            steps = itertools.count(step)
            loader = DataLoader(
                self,
                batch_size=None,
                sampler=steps,
                num_workers=self._processes,
                multiprocessing_context="fork",
                pin_memory=torch.cuda.is_available(),
            )
            self._coming = iter(loader)
            cv2.setNumThreads(threads)
        self._next = step + 1
        made = next(self._coming)
        if isinstance(made, PolystainError):
            raise made
        return [each.numpy() for each in made]

    def close(self) -> None:
        """Ends the processes."""
        self._coming = None
