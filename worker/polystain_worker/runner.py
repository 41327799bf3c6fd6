"""What each kind of task does: the engine's three steps, with their files in storage and their state in SQL."""

import logging
import math
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import insert, select

from polystain.assembly import assemble
from polystain.options import StainOptions
from polystain.plan import PARTS_AT_ONCE, Plan
from polystain.report import REPORT_FILE
from polystain_models.bundle import Bundle
from polystain_models.errors import Outage, PolystainError
from polystain_service.accounts import projects
from polystain_service.accounts.projects import Caller
from polystain_service.jobs import jobs, tasks
from polystain_service.jobs.request import JobRequest
from polystain_service.outbound.source_policy import SourcePolicy
from polystain_service.slides import slides
from polystain_service.store.backends import Backends, outlasting
from polystain_service.store.database import Transaction
from polystain_service.store.records import JobRecord
from polystain_service.store.storage import sha256_of
from polystain_service.store.tables import plans
from polystain_worker.health import Health
from polystain_worker.slide_cache import SlideCache

if TYPE_CHECKING:
    from polystain.stainer import Stainer

log = logging.getLogger(__name__)

TRANSFER_THREADS = 8
STORING_SECONDS = 60


class ClaimLost(Exception):
    """The task was canceled, or given to another worker."""


@dataclass
class Assignment:
    """A claimed task, shared between the thread that works and the one that renews its lease."""

    claim: tasks.Claim
    job: JobRecord
    bundle: Bundle
    alone: bool
    """Whether the worker does nothing else meanwhile."""
    share: float = 0.0
    lost: bool = False
    started: float = field(default_factory=time.monotonic)
    ticked: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return self.ticked - self.started

    def tick(self, share: float = 0.0) -> None:
        if self.lost:
            raise ClaimLost
        self.share, self.ticked = max(self.share, share), time.monotonic()

    def commit(self, backends: Backends, change: Callable[[Transaction], None]) -> None:
        """Waits out an outage of the database, rather than throw finished work away."""

        def attempt() -> None:
            self.ticked = time.monotonic()
            with backends.database.write() as tx:
                change(tx)

        outlasting(attempt, math.inf)


class Runner:
    def __init__(self, backends: Backends, slide_cache: SlideCache, health: Health) -> None:
        self._backends, self._slides, self._health = backends, slide_cache, health
        self._plan_of = lru_cache(8)(self._stored_plan)
        self.parts_at_once = PARTS_AT_ONCE["cpu"]

    def run(self, task: Assignment) -> int:
        """Do the task and commit its result. Returns how many tasks that made ready."""
        step = {"fetch": self._fetch, "plan": self._plan, "part": self._part, "assemble": self._assemble}
        with tempfile.TemporaryDirectory() as folder:
            return step[task.claim.kind](task, Path(folder))

    def _fetch(self, task: Assignment, folder: Path) -> int:
        from polystain_service.outbound import (
            sources,  # loads boto3, which most workers on a folder never need
        )

        settings, path = self._backends.settings, folder / "slide"
        with self._backends.database.read() as tx:
            listed = projects.get(tx, task.job.project, settings).source_allow
        sources.download(task.job.source_url or "", SourcePolicy.parse(listed, settings), path, task.tick)
        file = slides.SlideFile.probed(path, sha256_of(path))
        JobRequest.parse(task.job.options).check_work(
            file.info, task.bundle.manifest, settings.max_job_gigapixels
        )

        with slides.storing(self._backends, file, task.tick) as slide_id:

            def attach(tx: Transaction, job: JobRecord) -> None:
                slides.add(tx, Caller(job.project, job.id), slide_id, file, False, settings)
                jobs.change(tx, job, slide_id=slide_id, source_url=None)
                jobs.queue_tasks(tx, job.id, "plan")

            self._finish(task, attach)
        return 1

    def _plan(self, task: Assignment, _folder: Path) -> int:
        options = StainOptions.parse(task.job.options)
        with self._slides.open(task.job, task.tick) as slide:
            plan = self._stainer(task).plan(slide, options, with_he=True, tick=task.tick)

        def store(tx: Transaction, job: JobRecord) -> None:
            tx.run(insert(plans).values(job_id=job.id, plan=plan.model_dump_json()))
            if plan.parts:
                jobs.queue_tasks(tx, job.id, "part", tuple(part.work for part in plan.parts))
            else:
                jobs.queue_tasks(tx, job.id, "assemble")

        self._finish(task, store)
        return len(plan.parts)

    def _part(self, task: Assignment, folder: Path) -> int:
        plan, path = self._plan_of(task.job.id), folder / "part"
        with self._slides.open(task.job, task.tick) as slide:
            task.started = time.monotonic()  # the wait for the slide says nothing about the other parts
            self._stainer(task).stain_part(slide, plan, task.claim.number, path, task.tick)
        self._store(task, task.claim.part_key, path)

        def count(tx: Transaction, job: JobRecord) -> None:
            if tasks.all_done(tx, job.id):
                jobs.queue_tasks(tx, job.id, "assemble")

        self._finish(task, count, sha256_of(path))
        return 0

    def _assemble(self, task: Assignment, folder: Path) -> int:
        plan, storage, out = self._plan_of(task.job.id), self._backends.storage, folder / "results"
        with self._backends.database.read() as tx:
            parts = tasks.finished_parts(tx, task.job.id)
        with ThreadPoolExecutor(TRANSFER_THREADS) as pool:
            files = list(
                pool.map(lambda p: storage.fetch(p[0], folder / Path(p[0]).name, p[1], task.tick), parts)
            )
            report = assemble(plan, files, out, task.tick)
            names = [REPORT_FILE, *(file.name for file in report.files)]
            list(pool.map(lambda name: self._store(task, task.claim.results + name, out / name), names))

        def conclude(tx: Transaction, job: JobRecord) -> None:
            error = PolystainError("qc_rejected", report.rejection) if report.rejection else None
            report_file = out / REPORT_FILE
            results = jobs.Results(
                task.claim.results,
                report.model_dump(mode="json"),
                report_file.stat().st_size,
                sha256_of(report_file),
            )
            jobs.end(tx, job, "failed" if error else "succeeded", self._backends.settings, error, results)

        self._finish(task, conclude)
        return 0

    def _finish(
        self, task: Assignment, then: Callable[[Transaction, JobRecord], None], sha256: str | None = None
    ) -> None:
        """The task's end and what follows from it are one transaction."""
        seconds = time.monotonic() - task.started

        def change(tx: Transaction) -> None:
            if job := tasks.finish(tx, task.claim, seconds, sha256):
                then(tx, job)
            task.lost = job is None

        task.commit(self._backends, change)

    def _stainer(self, task: Assignment) -> Stainer:
        """Cheap to make: the networks stay warm in the engine's own cache."""
        from polystain.stainer import Stainer

        settings = self._backends.settings
        stainer = Stainer(task.bundle.folder, device=settings.device, part_px=settings.part_px)
        if stainer.bundle.sha256 != task.job.model_sha256:
            raise ClaimLost  # the folder was replaced since the claim
        self.parts_at_once = PARTS_AT_ONCE[stainer.device.type]
        return stainer

    def _store(self, task: Assignment, key: str, path: Path) -> None:
        """Finished work outlasts a short outage. After that another worker may have better luck."""

        def still_wanted(_error: Outage) -> bool:
            self._health.storage_in_doubt = True
            task.tick()
            return True

        outlasting(lambda: self._backends.storage.put(key, path, task.tick), STORING_SECONDS, still_wanted)

    def _stored_plan(self, job_id: str) -> Plan:
        with self._backends.database.read() as tx:
            stored = tx.value(select(plans.c.plan).filter_by(job_id=job_id))
        if stored is None:
            raise ClaimLost
        return Plan.model_validate_json(stored)
