"""Steps that run side by side, while the caller's own thread follows their progress."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait

import numpy as np

Step = Callable[[Callable[[float], None]], object]
"""Takes the function to which it reports its share done, and which raises when it should stop."""


def side_by_side(steps: Sequence[Step], weights: Sequence[float], threads: int) -> Generator[float]:
    """Yields the share done, at least five times a second. Closing it stops the steps and waits for them."""
    done, stopped = np.zeros(len(steps)), threading.Event()

    def run(index: int) -> None:
        def note(share: float) -> None:
            if stopped.is_set():
                raise CancelledError
            done[index] = share

        note(0)
        steps[index](note)
        done[index] = 1

    with ThreadPoolExecutor(threads) as pool:
        try:
            for future in [pool.submit(run, index) for index in range(len(steps))]:
                while not wait([future], timeout=0.2).done:
                    yield float(np.average(done, weights=weights))
                future.result()
                yield float(np.average(done, weights=weights))
        finally:
            stopped.set()
