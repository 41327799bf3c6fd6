"""Keeps one worker process alive, so that a job that runs out of memory takes nothing else down.

The child's stdin is a pipe from here. A byte on it says that there is work; its end says to hand back and leave,
and comes by itself if this process is killed.
"""

import logging
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from polystain_models.errors import PolystainError
from polystain_service.jobs import tasks
from polystain_service.settings import PREFIX
from polystain_service.store.backends import Backends
from polystain_worker.health_file import require_ready

log = logging.getLogger(__name__)

GRACE_SECONDS = 5


class Supervisor:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._stopping = threading.Event()
        self._child: subprocess.Popen[bytes] | None = None

    def wake(self, ready_tasks: int) -> None:
        if self._child and self._child.stdin:
            with suppress(OSError, ValueError):  # full or closed: the worker also looks by itself
                self._child.stdin.write(b".")

    def check(self) -> None:
        if self._child is None or self._child.poll() is not None:
            raise PolystainError("not_ready", "the worker process is not running; see the log")
        require_ready(self._backends.settings)

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._supervise, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join()

    def _supervise(self) -> None:
        quick_deaths = 0
        while not self._stopping.is_set():
            started = time.monotonic()
            self._run_child(f"worker_{secrets.token_hex(6)}")
            quick_deaths = quick_deaths + 1 if time.monotonic() - started < 30 else 0
            self._stopping.wait(min(quick_deaths**2 / 10, 10))

    def _run_child(self, name: str) -> None:
        self._child = child = subprocess.Popen(
            [sys.executable, "-P", "-m", "polystain_worker.process", name],
            stdin=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, f"{PREFIX}DATA_DIR": str(self._backends.settings.data_dir)},
        )
        assert child.stdin
        with child.stdin:
            os.set_blocking(child.stdin.fileno(), False)
            while child.poll() is None and not self._stopping.wait(0.1):
                pass
        try:
            child.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
        died = child.returncode != 0 and not self._stopping.is_set()
        if died:
            log.warning("%s ended with status %d; starting another", name, child.returncode)
        with suppress(PolystainError):  # in an outage, the lease runs out instead
            tasks.hand_back_all(self._backends, name, tasks.WORKER_LOST if died else None)
