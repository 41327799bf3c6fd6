"""The worker process that supervisor.py starts. Celery or the supervisor's pipe wakes it; the runner is the same."""

import logging
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from polystain_models.errors import PolystainError
from polystain_service import logs
from polystain_service.scratch import own_scratch
from polystain_service.settings import Settings
from polystain_service.store.backends import Backends
from polystain_worker.worker import Worker

log = logging.getLogger("polystain_worker.process")

POLL_SECONDS = 2
DEVICE_RETRY_SECONDS = 60


def main(name: str) -> None:
    logs.start()
    woken, stopping = threading.Event(), threading.Event()
    # The terminal's Ctrl-C reaches the supervisor too, which closes the pipe.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    threading.Thread(target=_listen, args=(woken, stopping), daemon=True).start()

    settings = Settings.load()
    with own_scratch(settings.scratch) as scratch, logs.context(worker=name):
        backends = Backends.open(settings)
        if settings.broker_url:
            from polystain_worker.broker import Broker

            broker = Broker(settings.broker_url.get_secret_value())
            worker = Worker(backends, name, scratch, stopping, broker.wake)
        else:
            worker = Worker(backends, name, scratch, stopping, lambda _ready_tasks: None)
        watcher = threading.Thread(target=_watch, args=(worker, scratch), daemon=True)
        watcher.start()
        if not worker.health.try_device():
            stopping.wait(DEVICE_RETRY_SECONDS)  # CUDA gives a process only one try
            stopping.set()
            watcher.join()
        if settings.broker_url:
            turn = threading.Lock()

            def drain() -> None:
                with turn:
                    worker.drain()

            threading.Thread(target=_poll, args=(drain, stopping, name), daemon=True).start()
            broker.consume(drain, stopping.set, name)
            stopping.set()
            watcher.join()
        while True:
            woken.clear()
            worker.drain()
            woken.wait(1)


def _poll(drain: Callable[[], None], stopping: threading.Event, name: str) -> None:
    """Messages only shorten the wait. If Redis goes down just as Celery acknowledges one, the consumer can
    stop receiving for good and without a sign, so a worker also looks for tasks by itself."""
    with logs.context(worker=name):
        while not stopping.wait(POLL_SECONDS):
            try:
                drain()
            except Exception:
                log.exception("looking for tasks failed")


def _listen(woken: threading.Event, stopping: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 4096):
        woken.set()
    stopping.set()


def _watch(worker: Worker, scratch: Path) -> None:
    """Ends the process from this thread, because the main one may be deep in a network, or hung."""
    status = 1
    try:
        with logs.context(worker=worker.name), suppress(PolystainError):
            worker.watch()
        status = 0
    except Exception:
        log.exception("the worker's heartbeat failed")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(status)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Exception:
        log.exception("the worker cannot run")
        sys.exit(1)
