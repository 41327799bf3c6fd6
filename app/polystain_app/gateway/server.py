"""`polystain serve`: the gateway, and without a broker a worker beside it."""

import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack

import uvicorn

from polystain_app.gateway.connections import KEEP_ALIVE_SECONDS, BoundedConnection, most_connections
from polystain_models.errors import PolystainError
from polystain_service import logs
from polystain_service.accounts import projects
from polystain_service.outbound.source_policy import check_lists
from polystain_service.scratch import own_scratch
from polystain_service.settings import Settings
from polystain_service.store.backends import Backends
from polystain_worker.supervisor import Supervisor

LISTENING = "Polystain is listening on "
SHUTDOWN_SECONDS = 5
BACKLOG, ACCEPTED_AT_ONCE = 2048, 32


def serve(settings: Settings, host: str, port: int) -> None:
    logs.start()
    check_lists(settings)
    most_connections()
    checks: dict[str, Callable[[], None]]
    # uvicorn raises the signal again after it has stopped; this lets the worker and the scratch folder go too.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port))
        backends = Backends.open(settings)
        backends.prepare()
        stack.enter_context(own_scratch(settings.scratch))
        if settings.broker_url:
            from polystain_worker.broker import Broker

            broker = Broker(settings.broker_url.get_secret_value())
            wake, checks = broker.wake, {}  # without the broker, workers still find their tasks
        else:
            supervisor = Supervisor(backends)
            stack.enter_context(supervisor.running())
            wake, checks = supervisor.wake, {"worker": supervisor.check}

        from polystain_app.gateway.app import create_app  # meanwhile the worker loads torch

        stopping = threading.Event()
        config = uvicorn.Config(
            create_app(backends, wake, checks, stopping),
            http=BoundedConnection,
            backlog=ACCEPTED_AT_ONCE,
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        _make_first_key(backends)
        with backends.database.write() as tx:
            projects.note_address(tx, url)
        print(f"{LISTENING}{url}", flush=True)
        _Server(config, stopping).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stopping: threading.Event) -> None:
        super().__init__(config)
        self._stopping = stopping

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for each in sockets or ():  # asyncio has made the kernel's queue as short as its own batch
            each.listen(BACKLOG)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._stopping.set()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        detail = f"cannot listen on {host}:{port}: {error.strerror}; choose another with --host or --port"
        raise PolystainError("invalid_setting", detail) from error
    # Connections inherit it. Without it, a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":  # ends a reply that its reader has stopped reading
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 120_000)
    return listener


def _make_first_key(backends: Backends) -> None:
    with backends.database.write() as tx:
        projects.ensure(tx, projects.DEFAULT_PROJECT)
        projects.lock(tx, projects.DEFAULT_PROJECT)
        if backends.settings.api_key or projects.list_keys(tx):
            return
        _, key = projects.create_key(tx, projects.DEFAULT_PROJECT)
    print(f"API key: {key}\nIt is shown only now. `polystain keys create` makes another.", flush=True)
