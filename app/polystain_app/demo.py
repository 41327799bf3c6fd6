"""`make demo`: start the embedded service, stain one slide over HTTP, save the results, and stop."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from polystain_app.cli.console import print_error, progress_bar
from polystain_app.cli.remote import LOCAL_URL
from polystain_app.cli.staining import summary
from polystain_app.client import Client
from polystain_app.gateway.server import LISTENING
from polystain_models.errors import PolystainError
from polystain_service.accounts import projects
from polystain_service.settings import PREFIX, Settings
from polystain_service.store.database import Database


def demo(
    slide: Annotated[Path, typer.Argument(readable=False)],
    data: Annotated[Path, typer.Option(help="The service's folder.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The results' folder.")],
    mpp: Annotated[float | None, typer.Option(help="For a slide that states no µm/px.")] = None,
) -> None:
    # Settings meant for a real service must not send the demo to its database or bucket.
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        if name.removeprefix(PREFIX) not in ("MODELS_DIR", "DEVICE"):
            del os.environ[name]
    key = _new_key(Settings.load(data))
    with _service(data) as url, progress_bar() as progress, Client(url, key, progress) as client:
        stains = [stain.name for stain in client.model().stains]
        print(f"The service is up at {url}. Sending the slide, for {', '.join(stains)}.", flush=True)
        job = client.wait(client.submit(slide, stains, again=True, mpp=mpp, metadata={"accession": "demo"}))
        if job.error:
            raise PolystainError(job.error.code, job.error.detail)
        client.download(job, out)

    assert job.report and job.viewer_url
    report = job.report
    print(f"\n{summary(report)}")
    preview = next(file.name for file in report.files if file.kind == "preview")
    print(
        "\nThese stains are computed from the H&E. They are not for diagnosis.",
        f"Results: {out}",
        f"Preview: {out / preview}",
        f"\nThe service has stopped. `make serve` (polystain serve --data {data}) opens the same job in the browser:",
        f"  {LOCAL_URL}{job.viewer_url.removeprefix(url)}",
        f"To send more slides, open {LOCAL_URL} and enter this API key:",
        f"  {key}",
        sep="\n",
    )


def _new_key(settings: Settings) -> str:
    database = Database(settings.database)
    database.migrate()
    with database.write() as tx:
        return projects.create_key(tx, projects.DEFAULT_PROJECT)[1]


@contextmanager
def _service(data: Path) -> Iterator[str]:
    """Yields its URL."""
    log = data / "demo.log"
    command = [sys.executable, "-P", "-m", "polystain_app", "serve", "--data", str(data), "--port", "0"]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as server,
    ):
        try:
            for line in server.stdout or ():
                if line.startswith(LISTENING):
                    yield line.removeprefix(LISTENING).strip()
                    return
            raise PolystainError("not_ready", f"the service did not start; see {log}")
        finally:
            server.terminate()


if __name__ == "__main__":
    try:
        typer.run(demo)
    except PolystainError as refusal:
        print_error(refusal)
        sys.exit(1)
