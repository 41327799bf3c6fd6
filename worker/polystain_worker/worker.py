"""One worker: claims tasks, has the runner do them, and keeps their leases alive from a second thread."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from polystain_models import catalog
from polystain_models.errors import PolystainError
from polystain_worker import logs, tasks
from polystain_worker.backends import OUTAGES, Backends
from polystain_worker.runner import Assignment, ClaimLost, Runner
from polystain_worker.slide_cache import SlideCache

log = logging.getLogger(__name__)

BEAT_SECONDS = 0.5
IDLE_BEAT_SECONDS = 5.0
RETRY_PAUSE_SECONDS = {"source_unreachable": 5.0}
"""Refusals that may pass. Any other is the slide's own, and would only come again."""


class Worker:
    def __init__(
        self,
        backends: Backends,
        name: str,
        scratch: Path,
        stopping: threading.Event,
        wake_others: Callable[[int], None],
    ) -> None:
        self.name = name
        self._backends = backends
        self._stopping = stopping
        self._wake_others = wake_others
        self._slides = SlideCache(backends, scratch)
        self._runner = Runner(backends, self._slides)
        self._claiming = threading.Lock()
        self._current: Assignment | None = None

    def warm_up(self) -> None:
        self._runner.warm_up()

    def drain(self) -> None:
        """Work until nothing is ready."""
        try:
            while assignment := self._claim():
                claim = assignment.claim
                with logs.context(
                    job_id=claim.job_id, task=claim.kind, number=claim.number, attempt=claim.attempt
                ):
                    self._work(assignment)
        except PolystainError as error:
            log.warning("%s", error)
        finally:
            self._current = None

    def watch(self) -> None:
        """Renew the lease until the worker is told to stop or hangs; then hand its task back and return."""
        fault, tidied = None, 0.0
        while not self._stopping.wait(BEAT_SECONDS):
            current = self._current
            if current and time.monotonic() - current.ticked > self._backends.settings.stall_seconds:
                log.error("%s made no progress; leaving", current.claim.job_id)
                fault = tasks.WORKER_LOST
                self._stopping.set()
            with suppress(PolystainError):
                if current:
                    self._renew(current)
                if time.monotonic() - tidied > IDLE_BEAT_SECONDS:
                    self._slides.tidy()
                    self._backends.settings.alive_file.touch()
                    tidied = time.monotonic()
        with self._claiming:
            tasks.hand_back_all(self._backends, self.name, fault)

    def _claim(self) -> Assignment | None:
        bundles = {bundle.sha256: bundle for bundle in catalog.installed()}
        with self._claiming:
            self._current = None
            if not self._stopping.is_set() and (claimed := tasks.claim(self._backends, self.name, bundles)):
                claim, job = claimed
                self._current = Assignment(claim, job, bundles[job.model_sha256])
            return self._current

    def _renew(self, assignment: Assignment) -> None:
        settings = self._backends.settings
        with self._backends.database.write() as tx:
            if not tasks.renew(tx, assignment.claim, assignment.share, assignment.seconds, settings):
                assignment.lost = True

    def _work(self, assignment: Assignment) -> None:
        log.info("task started")
        fault, pause_seconds, tries = None, 1.0, tasks.TRIES
        try:
            ready_tasks = self._runner.run(assignment)
        except ClaimLost:
            log.info("task dropped: it was canceled or given to another worker")
        except PolystainError as error:
            log.warning("task stopped: %s", error.code)
            if error.code in RETRY_PAUSE_SECONDS:
                fault, pause_seconds = error, RETRY_PAUSE_SECONDS[error.code]
            elif error.code not in OUTAGES:
                fault, tries = error, 1
        except Exception as error:
            log.exception("task failed")
            detail = f"{type(error).__name__} in the worker; its log has the details under this job's id"
            fault = PolystainError("internal", detail)
        else:
            log.info("task finished")
            if ready_tasks > 1:
                with suppress(PolystainError):  # the gateway wakes them too, a moment later
                    self._wake_others(ready_tasks - 1)
            return
        settings = self._backends.settings
        assignment.commit(
            self._backends,
            lambda tx: tasks.hand_back(tx, assignment.claim, settings, fault, pause_seconds, tries),
        )
        if fault and fault.code == "internal":
            self._stopping.set()  # an error such as CUDA's spoils the process; the supervisor starts a new one
