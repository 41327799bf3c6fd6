"""Leases, fencing and order, on the database itself."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from itertools import product

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text, update

from polystain_models.bundle import Bundle
from polystain_models.errors import MachineFault, PolystainError
from polystain_service.accounts import projects
from polystain_service.jobs import jobs, progress, search, tasks, workers
from polystain_service.jobs.request import JobRequest
from polystain_service.outbound import webhooks
from polystain_service.store import records, tables

CALLER = projects.Caller("lab", "test")


class Store:
    def __init__(self, backends, bundle):
        self.backends, self.bundle = backends, bundle
        self.read, self.write, self.settings = (
            backends.database.read,
            backends.database.write,
            backends.settings,
        )

    def accept(self, project=CALLER.project, **asked):
        order = jobs.Order(
            projects.Caller(project, "test"),
            JobRequest.parse({"stains": "A", **asked}),
            self.bundle,
            "",
            None,
        )
        with self.write() as tx:
            projects.ensure(tx, project)
            return jobs.accept(tx, order, "sld_1", self.settings).id

    def claim(self, worker="w"):
        claimed = tasks.claim(self.backends, worker, [self.bundle.sha256])
        return claimed and tasks.Claim.of(claimed[0])

    def with_parts(self, *work):
        job_id = self.accept()
        claim = self.claim()
        with self.write() as tx:
            tasks.finish(tx, claim, 1)
            jobs.queue_tasks(tx, job_id, "part", work)
        return job_id

    def let_leases_lapse(self):
        with self.write() as tx:
            tx.run(update(tables.tasks).values(due_at=tx.now - 1))
            lapsed = tasks.lapsed(tx)
        tasks.reap(self.backends, lapsed)

    def job(self, job_id):
        with self.read() as tx:
            return jobs.get(tx, CALLER.project, job_id)

    def discarded(self):
        with self.read() as tx:
            return {row.prefix for row in tx.all(select(tables.garbage))}


@pytest.fixture
def store(backends, small_bundle):
    return Store(backends, Bundle.open(small_bundle))


def test_the_migrations_make_the_declared_tables(backends):
    with backends.database.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx.connection), tables.schema) == []


@pytest.mark.parametrize(
    ("record", "table"),
    {
        "JobRecord": "jobs",
        "TaskRecord": "tasks",
        "SlideRecord": "slides",
        "UploadRecord": "uploads",
        "UploadPartRecord": "upload_parts",
        "WebhookRecord": "webhooks",
        "KeyRecord": "api_keys",
        "AuditRecord": "audit",
        "NoteRecord": "notes",
        "StudyRecord": "studies",
        "SittingRecord": "sittings",
        "RatingRecord": "ratings",
        "WorkerRecord": "workers",
        "DeclineRecord": "declines",
    }.items(),
)
def test_a_record_has_its_tables_columns(record, table):
    assert {field.name for field in fields(getattr(records, record))} == set(
        tables.schema.tables[table].c.keys()
    )


def test_a_newer_database_is_refused(backends):
    with backends.database.write() as tx:
        tx.run(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(PolystainError, match="newer Polystain"):
        backends.database.migrate()


def test_jobs_start_in_the_order_of_their_queue_positions(store):
    first, low, high, second = (store.accept(priority=each) for each in (0, "low", "High", 0))
    with store.read() as tx:
        assert progress.queue_positions(tx, "lab") == {high: 1, first: 2, second: 3, low: 4}
    assert [store.claim().job_id for _ in range(4)] == [high, first, second, low]
    assert store.claim() is None


def test_every_way_of_searching_finds_the_same_jobs(store, monkeypatch):
    chance = random.Random(0)
    made = [(chance.choice("AB"), chance.choice("xy"), chance.random() < 0.5) for _ in range(16)]
    ids = [store.accept(stains=stain, metadata={"case": case}) for stain, case, _ in made]
    with store.write() as tx:
        for job_id, (_, _, canceled) in zip(ids, made, strict=True):
            if canceled:
                jobs.cancel(tx, CALLER, job_id, store.settings)
    for few, stain, case, canceled in product((0, 2000), (None, "A"), (None, "x"), (None, True)):
        monkeypatch.setattr(search, "FEW_JOBS", few)
        wanted = search.JobFilter(
            ["canceled"] if canceled else [], None, stain, {"case": case} if case else {}, 0
        )
        passing = [
            job_id
            for job_id, has in zip(ids[:-1], made, strict=False)
            if all(want in (None, value) for want, value in zip((stain, case, canceled), has, strict=True))
        ]
        with store.read() as tx:
            assert [row.id for row in search.page(tx, "lab", wanted, ids[-1], 5)] == passing[::-1][:5]
            assert search.page(tx, "other", wanted, None, 5) == []


def test_a_full_queue_refuses(store):
    store.settings = store.settings.model_copy(update={"max_queued_jobs": 1})
    store.accept()
    with pytest.raises(PolystainError, match="queue_full"):
        store.accept()


def test_a_worker_that_lost_its_lease_can_neither_renew_nor_finish(store):
    store.accept()
    zombie = store.claim("frozen")
    store.let_leases_lapse()
    heir = store.claim("other")
    with store.write() as tx:
        assert not tasks.renew(tx, zombie, 0.5, 1, store.settings)
        assert tasks.finish(tx, zombie, 1) is None
        assert tasks.finish(tx, heir, 1)


def test_a_task_that_loses_three_workers_fails_its_job_but_handing_back_is_free(store):
    job_id = store.accept()
    for _ in range(5):
        store.claim("leaving")
        tasks.hand_back_all(store.backends, "leaving", None)
    for _ in range(3):
        assert store.claim()
        store.let_leases_lapse()
    assert (store.job(job_id).status, store.job(job_id).error_code) == ("failed", "worker_lost")
    assert store.claim() is None


def test_racing_workers_take_each_part_once_and_exactly_one_sees_the_last(store):
    job_id = store.with_parts(*[1.0] * 40)

    def work(name):
        seen = []
        while claim := store.claim(name):
            with store.write() as tx:
                assert tasks.finish(tx, claim, 1)
                seen.append((claim.number, tasks.all_done(tx, job_id)))
        return seen

    with ThreadPoolExecutor(6) as pool:
        seen = [each for found in pool.map(work, "abcdef") for each in found]
    assert sorted(number for number, _ in seen) == list(range(40))
    assert sum(last for _, last in seen) == 1


def test_repeating_a_commit_whose_answer_was_lost_keeps_the_results(store):
    job_id = store.with_parts(1.0)
    part = store.claim()
    with store.write() as tx:
        tasks.finish(tx, part, 1)
        jobs.queue_tasks(tx, job_id, "assemble")
    lost = store.claim()
    store.let_leases_lapse()
    won = store.claim()
    with store.write() as tx:
        jobs.end(
            tx,
            tasks.finish(tx, won, 1),
            "succeeded",
            store.settings,
            None,
            jobs.Results(won.results, {}, 0, ""),
        )
    with store.write() as tx:
        assert tasks.finish(tx, won, 1) is None
    assert store.discarded() == {lost.results, jobs.work_prefix(job_id)}


def test_progress_and_eta_follow_the_work_and_never_go_back(store):
    job_id = store.with_parts(6.0, 2.0, 2.0)
    heavy, light = store.claim(), store.claim()
    with store.write() as tx:
        tasks.renew(tx, heavy, 0.5, 30, store.settings)
        tasks.renew(tx, light, 0.5, 10, store.settings)
        tasks.renew(tx, heavy, 0.1, 30, store.settings)
        found = progress.of(tx, jobs.get(tx, CALLER.project, job_id))
    # 4 of 10 done, at 10 s each; two workers share the other 6.
    assert (found.share, found.eta_seconds) == pytest.approx((0.05 + 0.9 * 0.4, 30))


def test_projects_take_turns_and_priority_orders_a_projects_own_jobs(store):
    greedy = [store.accept("greedy", priority="high") for _ in range(30)]
    assert store.claim().job_id == greedy[0]
    low, normal = store.accept(priority="low"), store.accept()
    assert [store.claim().job_id for _ in range(5)] == [normal, greedy[1], low, greedy[2], greedy[3]]


def test_only_a_lasting_absence_from_every_worker_fails_a_models_jobs(store):
    job_id = store.accept()
    assert tasks.claim(store.backends, "upgraded", ["another hash"]) is None
    patient = workers.Stranded(store.backends)
    impatient = workers.Stranded(
        replace(store.backends, settings=store.settings.model_copy(update={"stall_seconds": 0}))
    )

    def status_after(judge, **having):
        with store.write() as tx:
            for name, models in having.items():
                workers.report(tx, name, models, None)
        judge.end()
        return store.job(job_id).status

    assert status_after(impatient) == "queued"
    assert status_after(impatient, one=[], other=[store.bundle.sha256]) == "queued"
    assert status_after(patient, other=[]) == status_after(patient) == "queued"
    assert status_after(impatient) == "failed" and store.job(job_id).error_code == "model_unavailable"


def test_a_job_that_fits_no_workers_disk_fails_once_every_worker_has_tried(store):
    job_id, full = store.accept(), MachineFault(workers.DISK_FULL, "no room")
    with store.write() as tx:
        for name in ("small", "smaller"):
            workers.report(tx, name, [store.bundle.sha256], None)
    for name, status in (("smaller", "queued"), ("small", "failed")):
        with store.write() as tx:
            for _ in range(workers.DECLINES):
                workers.decline(tx, job_id, name, full)
        assert store.claim(name) is None
        workers.Stranded(store.backends).end()
        assert store.job(job_id).status == status
    assert store.job(job_id).error_code == "worker_disk_full"


def test_a_webhook_is_tried_for_three_days_and_survives_its_job(store):
    job_id = store.accept(webhook_url="http://127.0.0.1:1/")
    with store.write() as tx:
        jobs.remove(tx, CALLER, job_id, store.settings)
        began, tries = tx.now, []
        while due_at := tx.value(select(tables.webhooks.c.due_at)):
            later = replace(tx, now=due_at)
            (event,) = webhooks.due(later, 10, [])
            webhooks.settle(later, event, "HTTP 500", delivered=False, gone=False)
            tries.append(due_at - began)
    assert event.job_status == "canceled"
    assert tries[1] <= 2 and len(tries) < 120
    assert tries[-1] == pytest.approx(3 * 86400, abs=3600)
