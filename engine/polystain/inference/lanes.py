"""The threads that read, run the networks and encode.

On a CPU, whole blocks side by side are faster than one block spread over all cores: nothing waits at the end of
each layer, and reading and encoding never compete with a spinning OpenMP team. On a GPU, the same threads keep
it fed. Their number is bounded, so memory doesn't grow with the machine.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache

import torch

MOST_LANES = {"cpu": 4, "cuda": 12}


class Lanes:
    def __init__(self, count: int, threads_each: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "polystain")
        everyone = threading.Barrier(count)

        def settle(_: int) -> None:
            torch.get_num_threads()  # torch sets a thread up on its first call, which would undo the next line
            torch.set_num_threads(threads_each)
            everyone.wait()

        callers_threads = torch.get_num_threads()
        list(self._pool.map(settle, range(count)))
        torch.set_num_threads(callers_threads)  # also the default of threads yet to come

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Results in order, with one more under way than there are lanes. It leaves nothing running."""
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(self._pool.submit(function, item))
                if len(pending) > self.count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])


def lanes_for(device: torch.device) -> Lanes:
    """Together, the lanes use as many threads as torch is set to use."""
    threads = torch.get_num_threads()
    count = min(threads, MOST_LANES[device.type])
    if device.type == "cuda":
        return _lanes(max(count, 4), 1)
    return _lanes(count, threads // count)


_lanes = cache(Lanes)
os.register_at_fork(after_in_child=_lanes.cache_clear)  # a child has none of its parent's threads
