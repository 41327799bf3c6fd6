"""`polystain serve`: the gateway, and without a broker a worker beside it."""

import signal
import socket
import sys
from contextlib import ExitStack

import uvicorn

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


def serve(settings: Settings, host: str, port: int) -> None:
    logs.start()
    check_lists(settings)
    # uvicorn raises the signal again after it has stopped; this lets the worker and the scratch folder go too.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        backends = Backends.open(settings)
        backends.prepare()
        stack.enter_context(own_scratch(settings.scratch))
        if settings.broker_url:
            from polystain_worker.broker import Broker

            broker = Broker(settings.broker_url.get_secret_value())
            wake, checks = broker.wake, {"broker": broker.check}
        else:
            supervisor = Supervisor(backends)
            stack.enter_context(supervisor.running())
            wake, checks = supervisor.wake, {"worker": supervisor.check}

        from polystain_app.gateway.app import create_app  # meanwhile the worker loads torch

        config = uvicorn.Config(
            create_app(backends, wake, checks),
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than a proxy keeps an idle connection
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        _make_first_key(backends)
        print(
            f"{LISTENING}http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}",
            flush=True,
        )
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        detail = f"cannot listen on {host}:{port}: {error.strerror}; choose another with --host or --port"
        raise PolystainError("invalid_setting", detail) from error
    # Connections inherit it. Without it, a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _make_first_key(backends: Backends) -> None:
    with backends.database.write() as tx:
        projects.ensure(tx, projects.DEFAULT_PROJECT)
        projects.lock(tx, projects.DEFAULT_PROJECT)
        if backends.settings.api_key or projects.list_keys(tx):
            return
        _, key = projects.create_key(tx, projects.DEFAULT_PROJECT)
    print(f"API key: {key}\nIt is shown only now. `polystain keys create` makes another.", flush=True)
