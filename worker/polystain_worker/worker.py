"""One worker: claims tasks, has the runner do them, and keeps their leases alive from a second thread."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from polystain.plan import PARTS_AT_ONCE
from polystain_models import catalog
from polystain_models.errors import PolystainError
from polystain_service import logs
from polystain_service.jobs import tasks
from polystain_service.store.backends import OUTAGES, Backends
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
        self._storage_failed = False
        self._held: dict[tasks.Claim, Assignment] = {}
        self._threads = ThreadPoolExecutor(max(PARTS_AT_ONCE.values()))

    def warm_up(self) -> None:
        self._runner.warm_up()

    def drain(self) -> None:
        """Work until nothing is ready.

        Once it has done one part of a slide, by when the idle workers have taken theirs, a worker overlaps
        several, so that the device is not idle while a part is stored. It never mixes jobs: if one job kills
        the process, no other is blamed.
        """
        running: set[Future[Assignment]] = set()
        last: Assignment | None = None
        while True:
            at_once = last.parts_at_once if last else 1
            while len(running) < at_once and (task := self._claim(last.job.id if last and running else None)):
                running.add(self._threads.submit(self._attend, task))
                if last is None or task.job.id != last.job.id:
                    last, at_once = task, 1
            if not running:
                return
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                last = future.result()

    def watch(self) -> None:
        """Renew the leases until the worker is told to stop or hangs; then hand its tasks back and return."""
        settings = self._backends.settings
        fault, tidied = None, 0.0
        while not self._stopping.wait(BEAT_SECONDS):
            held = list(self._held.values())
            if any(time.monotonic() - task.ticked > settings.stall_seconds for task in held):
                log.error("%s made no progress; leaving", held[0].job.id)
                fault = tasks.WORKER_LOST
                self._stopping.set()
            with suppress(PolystainError):
                if held:
                    self._renew(held)
                if time.monotonic() - tidied > IDLE_BEAT_SECONDS:
                    self._slides.tidy()
                    settings.alive_file.touch()
                    tidied = time.monotonic()
        with self._claiming:
            tasks.hand_back_all(self._backends, self.name, fault)

    def _claim(self, only_job: str | None) -> Assignment | None:
        bundles = {bundle.sha256: bundle for bundle in catalog.installed()}
        try:
            if self._storage_failed:  # or the whole queue would be started, only to be handed back
                self._backends.storage.check()
                self._storage_failed = False
            with self._claiming:
                if self._stopping.is_set():
                    return None
                claimed = tasks.claim(self._backends, self.name, bundles, only_job)
        except PolystainError as error:
            log.warning("%s", error)
            return None
        if not claimed:
            return None
        claim, job = claimed
        self._held[claim] = Assignment(claim, job, bundles[job.model_sha256])
        return self._held[claim]

    def _renew(self, held: list[Assignment]) -> None:
        for task in held:  # a transaction each: holding one row while waiting for another could deadlock
            with self._backends.database.write() as tx:
                if not tasks.renew(tx, task.claim, task.share, task.seconds, self._backends.settings):
                    task.lost = True

    def _attend(self, task: Assignment) -> Assignment:
        claim = task.claim
        with logs.context(
            worker=self.name, job_id=claim.job_id, task=claim.kind, number=claim.number, attempt=claim.attempt
        ):
            try:
                self._work(task)
            finally:
                del self._held[claim]
        return task

    def _work(self, assignment: Assignment) -> None:
        log.info("task started")
        fault, pause_seconds, tries = None, 1.0, tasks.TRIES
        try:
            ready_tasks = self._runner.run(assignment)
        except ClaimLost:
            log.info("task dropped: it was canceled or given to another worker")
        except PolystainError as error:
            log.warning("task stopped: %s", error if error.code in OUTAGES else error.code)
            self._storage_failed = error.code == "storage_unavailable"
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
