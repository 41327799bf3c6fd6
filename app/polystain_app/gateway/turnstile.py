"""A bound on the transfers that are under way, of which no project may have more than half."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from polystain_models.errors import Outage, PolystainError


class Turnstile:
    def __init__(self, what: str, most: int) -> None:
        self._what, self._most = what, most
        self._inside: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def passed(self, project: str) -> Iterator[None]:
        with self._lock:
            if self._inside[project] >= self._most // 2:
                raise PolystainError(
                    "too_many_requests",
                    f"this project has {self._most // 2} {self._what} under way; try again",
                )
            if self._inside.total() >= self._most:
                raise Outage("not_ready", f"this gateway has {self._most} {self._what} under way; try again")
            self._inside[project] += 1
        try:
            yield
        finally:
            with self._lock:
                self._inside[project] -= 1
