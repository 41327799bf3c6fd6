"""Prometheus metrics. They hold totals only: no project, id or metadata."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from polystain_models.errors import PolystainError
from polystain_service.jobs.workers import alive
from polystain_service.store.database import Database
from polystain_service.store.tables import garbage, jobs, tasks, webhooks

_COUNTED = (
    (
        "polystain_jobs",
        "Stored jobs.",
        jobs.c.status,
        ("queued", "running", "succeeded", "failed", "canceled"),
    ),
    ("polystain_tasks", "Steps of unfinished jobs.", tasks.c.state, ("queued", "running", "done")),
    ("polystain_webhooks", "Events of stored jobs.", webhooks.c.state, ("pending", "delivered", "failed")),
    ("polystain_deletions", "Storage prefixes to remove.", garbage.c.state, ("reserved", "due", "swept")),
)


class Metrics(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        self._requests = Counter(
            "polystain_http_requests", "Requests.", ("method", "route", "status"), registry=registry
        )
        self._seconds = Histogram(
            "polystain_http_request_seconds", "Time to the last byte.", ("method", "route"), registry=registry
        )

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        try:
            from_database, up = list(self._read()), 1
        except PolystainError:
            from_database, up = [], 0
        yield GaugeMetricFamily("polystain_database_up", "Whether the database answered.", up)
        yield from from_database

    def _read(self) -> Iterator[Metric]:
        with self._database.read() as tx:
            for name, meaning, column, values in _COUNTED:
                counts = {row[0]: row[1] for row in tx.all(select(column, func.count()).group_by(column))}
                family = GaugeMetricFamily(name, meaning, labels=[column.name])
                for value in values:
                    family.add_metric([value], counts.get(value, 0))
                yield family
            oldest = tx.value(select(func.min(jobs.c.created_at)).filter_by(status="queued")) or tx.now
            yield GaugeMetricFamily(
                "polystain_queue_age_seconds", "Age of the oldest queued job.", tx.now - oldest
            )
            well = [each.fault_code is None for each in alive(tx)]
            states = GaugeMetricFamily("polystain_workers", "Workers that report.", labels=["state"])
            states.add_metric(["ready"], well.count(True))
            states.add_metric(["unready"], well.count(False))
            yield states
            workers = tx.value(select(func.count(tasks.c.worker.distinct())).filter_by(state="running"))
            yield GaugeMetricFamily("polystain_busy_workers", "Workers that hold a task.", workers)
