"""Celery on Redis. A message has no content: it wakes a worker, which then takes its tasks from the database.

So a lost, late or doubled message costs nothing, and Redis needs no persistence.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from celery import Celery, signals
from kombu.exceptions import KombuError
from redis import RedisError

from polystain_models.errors import Outage

QUEUE = "polystain"
TASK = "polystain.work"
MOST_MESSAGES = 256
_IMPATIENT = {"socket_timeout": 3, "socket_connect_timeout": 3, "max_retries": 0}


class Broker:
    def __init__(self, url: str) -> None:
        if url.startswith("rediss://") and "ssl_cert_reqs" not in url:  # kombu would check no certificate
            url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
        self._celery = Celery("polystain", broker=url)
        self._celery.conf.update(
            task_default_queue=QUEUE,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
        )

    def wake(self, ready_tasks: int) -> None:
        """Top the queue up to one message for each task that is ready."""
        with self._connection() as connection:
            waiting = connection.default_channel.queue_declare(QUEUE).message_count
            for _ in range(min(ready_tasks, MOST_MESSAGES) - waiting):
                self._celery.send_task(TASK, connection=connection)

    def check(self) -> None:
        self.wake(0)

    def consume(self, work: Callable[[], None], on_shutdown: Callable[[], None], name: str) -> None:
        """Be a Celery worker. The solo pool runs `work` in this process, so nothing forks with torch loaded."""

        def woken() -> None:
            work()

        self._celery.task(name=TASK)(woken)
        signals.setup_logging.connect(
            lambda **_: None, weak=False
        )  # a receiver makes Celery leave ours alone
        signals.worker_shutting_down.connect(lambda **_: on_shutdown(), weak=False)
        self._celery.Worker(
            hostname=f"{name}@polystain",
            pool="solo",
            concurrency=1,
            quiet=True,
            redirect_stdouts=False,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        ).start()

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        try:
            with self._celery.connection_for_write(transport_options=_IMPATIENT) as connection:
                yield connection
        except (KombuError, RedisError, OSError) as error:
            cause = type(error).__name__
            raise Outage("not_ready", f"the broker is not available ({cause})") from error
