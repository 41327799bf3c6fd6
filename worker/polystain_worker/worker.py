"""One worker: claims tasks, has the runner do them, and keeps their leases alive from a second thread."""

import errno
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from polystain.plan import PARTS_AT_ONCE
from polystain_models.errors import MachineFault, Outage, PolystainError
from polystain_service import logs
from polystain_service.jobs import tasks, workers
from polystain_service.outbound.source_policy import SourceUnreachable
from polystain_service.store.backends import Backends
from polystain_service.store.database import Transaction
from polystain_service.store.records import JobRecord, TaskRecord
from polystain_worker import health
from polystain_worker.runner import Assignment, ClaimLost, Runner
from polystain_worker.slide_cache import SlideCache

log = logging.getLogger(__name__)

BEAT_SECONDS = 0.5
LEFT_TO_OTHERS_SECONDS = 0.2
"""A busy worker leaves a new task for this long, so that an idle one gets it."""
SOURCE_PAUSE_SECONDS = 5.0
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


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
        self.health = health.Health(backends, name, scratch)
        self._backends = backends
        self._stopping = stopping
        self._wake_others = wake_others
        self._slides = SlideCache(backends, scratch)
        self._runner = Runner(backends, self._slides, self.health)
        self._claiming = threading.Lock()
        self._held: dict[tasks.Claim, Assignment] = {}
        self._threads = ThreadPoolExecutor(1 + max(PARTS_AT_ONCE.values()))

    def drain(self) -> None:
        """Work until nothing is ready. Tasks overlap, also of different jobs, so that the device stains while a
        slide is fetched or a result is stored."""
        running: set[Future[None]] = set()
        while True:
            while len(running) <= self._runner.parts_at_once and (task := self._claim()):
                running.add(self._threads.submit(self._attend, task))
            if not running:
                return
            finished, running = wait(running, LEFT_TO_OTHERS_SECONDS, FIRST_COMPLETED)
            for future in finished:
                future.result()

    def watch(self) -> None:
        """Renew the leases until the worker is told to stop or hangs; then hand its tasks back and return."""
        threading.Thread(target=self._look_after_itself, daemon=True).start()
        hung: list[Assignment] = []
        while not hung and not self._stopping.wait(BEAT_SECONDS):
            held = list(self._held.values())
            hung = [
                task
                for task in held
                if time.monotonic() - task.ticked > self._backends.settings.stall_seconds
            ]
            with suppress(Outage):
                self._renew(held)
        self._stopping.set()
        with self._claiming:
            for task in hung:
                log.error("%s made no progress; leaving", task.job.id)
                with self._backends.database.write() as tx:
                    tasks.hand_back(tx, task.claim, self._backends.settings, tasks.WORKER_LOST)
            tasks.hand_back_all(self._backends, self.name, None)

    def _look_after_itself(self) -> None:
        """In a thread of its own, since a storage that hangs must not cost the leases."""
        with logs.context(worker=self.name):
            while not self._stopping.is_set():
                try:
                    self.health.examine()
                    self._slides.tidy()
                except Outage as error:
                    log.warning("%s", error)
                except Exception:
                    log.exception("the worker's check of itself failed")
                self._stopping.wait(health.EVERY_SECONDS)

    def _claim(self) -> Assignment | None:
        held = list(self._held.values())
        if self.health.fault or any(task.alone for task in held):
            return None
        if not held:  # a model may have been added this moment
            self.health.find_bundles()
        bundles = self.health.bundles

        def needs_the_worker(task: TaskRecord, job: JobRecord) -> bool:
            """A task that may have killed a worker before must not take others with it. Windows need the memory."""
            windows = job.options["tiling"] == "windows" or bundles[job.model_sha256].manifest.halo_px is None
            return task.failures > 0 or (task.kind == "part" and windows)

        def fits(task: TaskRecord, job: JobRecord, waited_seconds: float) -> bool:
            return not held or (waited_seconds >= LEFT_TO_OTHERS_SECONDS and not needs_the_worker(task, job))

        try:
            with self._claiming:
                if self._stopping.is_set() or not (
                    claimed := tasks.claim(self._backends, self.name, bundles, fits)
                ):
                    return None
        except Outage as error:
            log.warning("%s", error)
            return None
        task, job = claimed
        assignment = Assignment(
            tasks.Claim.of(task), job, bundles[job.model_sha256], needs_the_worker(task, job)
        )
        self._held[assignment.claim] = assignment
        return assignment

    def _renew(self, held: list[Assignment]) -> None:
        for task in held:  # a transaction each: holding one row while waiting for another could deadlock
            with self._backends.database.write() as tx:
                if not tasks.renew(tx, task.claim, task.share, task.seconds, self._backends.settings):
                    task.lost = True

    def _attend(self, task: Assignment) -> None:
        claim = task.claim
        with logs.context(
            worker=self.name, job_id=claim.job_id, task=claim.kind, number=claim.number, attempt=claim.attempt
        ):
            log.info("task started")
            try:
                ready_tasks = self._runner.run(task)
            except Exception as error:
                self._give_up(task, error)
            else:
                log.info("task finished")
                if ready_tasks > 1:
                    with suppress(Outage):  # the gateway wakes them too, a moment later
                        self._wake_others(ready_tasks - 1)
            finally:
                del self._held[claim]

    def _give_up(self, task: Assignment, error: Exception) -> None:
        """Only what is the input's fault, or nobody knows whose, counts against the job."""
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            error = MachineFault(workers.DISK_FULL, f"the worker's scratch disk failed: {error.strerror}")
        elif isinstance(error, MachineFault) and error.code == "storage_unavailable":
            error = MachineFault(workers.DISK_FULL, error.detail)
        self.health.storage_in_doubt |= isinstance(error, Outage)
        self.health.examine()
        well = not self.health.fault and task.bundle.sha256 in self.health.bundles
        charged: PolystainError | None = None
        pause_seconds, tries = 0.0, tasks.TRIES
        if isinstance(error, ClaimLost):
            log.info("task dropped: it was canceled or given to another worker")
        elif isinstance(error, Outage | MachineFault):
            log.warning("task handed back: %s", error)
            pause_seconds = 1.0 if isinstance(error, Outage) else 0
        elif isinstance(error, SourceUnreachable):
            log.warning("task stopped: %s", error.code)
            charged, pause_seconds = error, SOURCE_PAUSE_SECONDS
        elif isinstance(error, PolystainError):
            log.warning("task stopped: %s", error.code)
            charged, tries = error if well else None, 1
        else:
            log.error("task failed", exc_info=error)
            detail = f"{type(error).__name__} in the worker; its log has the details under this job's id"
            charged, pause_seconds = PolystainError("internal", detail) if well else None, 1.0

        def hand_back(tx: Transaction) -> None:
            held = tasks.hand_back(tx, task.claim, self._backends.settings, charged, pause_seconds, tries)
            if held and well and isinstance(error, MachineFault):
                workers.decline(tx, task.job.id, self.name, error)

        task.commit(self._backends, hand_back)
        if not isinstance(error, PolystainError | ClaimLost):
            self._stopping.set()  # an error such as CUDA's spoils the process; the supervisor starts a new one
