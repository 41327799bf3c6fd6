"""`polystain serve`, `view` and `worker`, and the commands that go with them."""

import signal
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from polystain_app.cli import keys, remote
from polystain_app.cli.keys import DataOption
from polystain_models.errors import PolystainError

commands = typer.Typer()


@commands.command()
def serve(
    data: DataOption = None,
    host: Annotated[str, typer.Option(help="Put a TLS proxy in front before you widen this.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
) -> None:
    """Run the HTTP service. With POLYSTAIN_BROKER_URL set it is the gateway alone."""
    from polystain_app.gateway import server
    from polystain_service.settings import Settings

    server.serve(Settings.load(data), host, port)


@commands.command()
def view(
    folder: Annotated[Path, typer.Argument(help="A result's or a cohort's, as `polystain run` wrote it.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 0,
    browser: Annotated[
        bool, typer.Option(help="Open the link in a browser, when run from a terminal.")
    ] = True,
) -> None:
    """Look at results in the viewer, on this computer only. Ctrl-C ends it."""
    import uvicorn

    from polystain_app.gateway.folder_view import create_view
    from polystain_app.gateway.server import listen

    app, path = create_view(folder)
    with listen("127.0.0.1", port) as listener:
        link = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        print(f"Open {link}", flush=True)
        if browser and sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


@commands.command()
def worker(
    data: DataOption = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only say whether this host's worker is ready, or why not.")
    ] = False,
) -> None:
    """Run a Celery worker. Start one for each GPU."""
    from polystain_service.settings import Settings

    settings = Settings.load(data)
    if check:
        from polystain_worker.health_file import require_ready

        require_ready(settings)
        return
    if not settings.broker_url:
        raise PolystainError(
            "invalid_setting",
            "set POLYSTAIN_BROKER_URL; without a broker, `polystain serve` runs its own worker",
        )

    from polystain_service import logs
    from polystain_service.store.backends import Backends
    from polystain_worker.supervisor import Supervisor

    logs.start()
    backends = Backends.open(settings)
    backends.migrate()
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with Supervisor(backends).running():
        stop.wait()


commands.command()(remote.submit)
commands.add_typer(remote.jobs, name="jobs")
commands.add_typer(keys.commands, name="keys")
