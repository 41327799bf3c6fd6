"""`polystain submit` and `polystain jobs`: a running service, over HTTP."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from polystain_app.cli import staining
from polystain_app.cli.console import JsonFlag, print_error, print_json, progress_bar
from polystain_models.errors import PolystainError

if TYPE_CHECKING:
    from polystain_app.client import Client, Json

jobs = typer.Typer(help="A service's jobs.", no_args_is_help=True)

LOCAL_URL = "http://127.0.0.1:8000"
Url = Annotated[str, typer.Option(envvar="POLYSTAIN_URL", help="The service.")]
Key = Annotated[str, typer.Option("--key", "--api-key", envvar="POLYSTAIN_API_KEY", show_envvar=True)]
Metadata = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="May be repeated.")]
Wait = Annotated[bool, typer.Option("--wait", help="Until the job ends.")]
Out = Annotated[Path | None, typer.Option("--out", "-o", help="Wait, then download the results here.")]
JobId = Annotated[str, typer.Argument(metavar="ID")]
Text = Annotated[str | None, typer.Option(help="As for `polystain run`.")]


def submit(
    slides: Annotated[list[Path], typer.Argument(metavar="SLIDE...", readable=False)],
    stains: Annotated[str, typer.Option(help="Separated by commas: panCK,CD3.")],
    url: Url = LOCAL_URL,
    key: Key = "",
    wait: Wait = False,
    out: Out = None,
    model: Annotated[str | None, typer.Option(help="One of the service's: NAME or NAME@VERSION.")] = None,
    mpp: Text = None,
    overlap: Text = None,
    tiling: Text = None,
    region: Text = None,
    qc: Text = None,
    format: Text = None,
    priority: Annotated[str | None, typer.Option(help="low, normal, high, or -100 to 100.")] = None,
    metadata: Metadata = None,
    webhook_url: str | None = None,
    again: Annotated[
        bool, typer.Option("--again", help="A new job, even if this one was sent before.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Send slides to a service. Run it again to resume: nothing is uploaded or stained twice."""
    from polystain_worker.job_request import JobRequest

    given = {
        "stains": stains,
        "model": model,
        "mpp": mpp,
        "overlap": overlap,
        "tiling": tiling,
        "region": region,
    }
    given |= {"qc": qc, "format": format, "priority": priority, "webhook_url": webhook_url}
    request = JobRequest.parse(
        {n: v for n, v in given.items() if v is not None} | {"metadata": _pairs(metadata)}
    )
    fields = request.model_dump(mode="json", exclude_defaults=True)
    several = len(slides) > 1
    folders = staining.folders(slides, out) if out and several else [out] * len(slides)
    sent: dict[int, Json] = {}
    faults: dict[int, PolystainError] = {}

    @contextmanager
    def sparing_the_others(index: int) -> Iterator[None]:
        try:
            yield
        except PolystainError as error:
            if error.code in ("unauthenticated", "service_unreachable") or not (several or index in sent):
                raise
            faults[index] = error

    with _client(url, key) as client:
        for index, slide in enumerate(slides):  # all are sent first, so that the workers never wait for us
            with sparing_the_others(index):
                sent[index] = client.submit(slide, fields, again)
        for index in sent if wait or out else ():
            with sparing_the_others(index):
                sent[index] = client.wait(sent[index])
                _collect(client, sent[index], folders[index])

    if as_json:
        refusals = {index: {"error": {"code": e.code, "detail": e.detail}} for index, e in faults.items()}
        results = [(refusals | sent)[index] for index in range(len(slides))]
        print_json(results if several else results[0])
    for index, slide in enumerate(slides):
        name = f"{slide}: " if several else ""
        if index in sent and not as_json:
            print(name + _describe(sent[index], folders[index]))
        if error := faults.get(index):
            print_error(PolystainError(error.code, name + error.detail))
    if faults:
        raise typer.Exit(1)


@jobs.command("list")
def list_jobs(
    status: str | None = None,
    stain: str | None = None,
    slide_id: str | None = None,
    updated_after: Annotated[str | None, typer.Option(metavar="2027-01-31T08:00:00Z")] = None,
    metadata: Metadata = None,
    limit: Annotated[int, typer.Option(min=0, help="0 lists all.")] = 50,
    url: Url = LOCAL_URL,
    key: Key = "",
    as_json: JsonFlag = False,
) -> None:
    """The project's jobs, newest first."""
    given = {"status": status, "stain": stain, "slide_id": slide_id, "updated_after": updated_after}
    filters = {name: value for name, value in given.items() if value is not None}
    filters |= {f"metadata.{name}": value for name, value in _pairs(metadata).items()}
    with _client(url, key) as client:
        found = list(islice(client.jobs(filters), limit or None))
    if as_json:
        print_json(found)
        return
    for job in found:
        # repr keeps control characters in someone's metadata from reaching the terminal.
        labels = repr(job["metadata"]) if job["metadata"] else ""
        print(
            job["id"], job["created_at"][:19], f"{job['status']:9}", ",".join(job["stains"]), labels, sep="  "
        )


@jobs.command()
def get(
    job_id: JobId,
    wait: Wait = False,
    out: Out = None,
    url: Url = LOCAL_URL,
    key: Key = "",
    as_json: JsonFlag = False,
) -> None:
    """One job."""
    with _client(url, key) as client:
        job = client.job(job_id)
        if wait or out:
            _collect(client, job := client.wait(job), out)
    _show(job, out, as_json)


@jobs.command()
def cancel(job_id: JobId, url: Url = LOCAL_URL, key: Key = "", as_json: JsonFlag = False) -> None:
    """Stop a job."""
    with _client(url, key) as client:
        job = client.job(job_id, "POST", "/cancel")
    _show(job, None, as_json)


@jobs.command()
def delete(job_id: JobId, url: Url = LOCAL_URL, key: Key = "", as_json: JsonFlag = False) -> None:
    """Delete a job, its results, and the slide that came with it."""
    with _client(url, key) as client:
        client.job(job_id, "DELETE")
    if as_json:
        print_json({"deleted": job_id})
        return
    print(f"{job_id} deleted")


@contextmanager
def _client(url: str, key: str) -> Iterator["Client"]:
    from polystain_app.client import Client

    if not key.strip():
        raise PolystainError("unauthenticated", "set POLYSTAIN_API_KEY, or give --key")
    with progress_bar() as progress, Client(url, key, progress) as client:
        yield client


def _collect(client: "Client", job: "Json", out: Path | None) -> None:
    """Download what an ended job has, a rejected slide's QC map included; then raise if it did not succeed."""
    if out and job["report"]:
        client.download(job, out)
    if job["status"] != "succeeded":
        raise PolystainError(**job["error"] or {"code": "canceled", "detail": "the job was canceled"})


def _pairs(given: list[str] | None) -> dict[str, str]:
    if any("=" not in each for each in given or ()):
        raise PolystainError("invalid_field", "metadata: give KEY=VALUE, such as accession=S27-00123")
    return dict(each.split("=", 1) for each in given or ())


def _show(job: "Json", out: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(job)
        return
    print(_describe(job, out))


def _describe(job: dict[str, Any], out: Path | None) -> str:
    from polystain.report import Report

    lines = [f"{job['id']} {job['status']}"]
    if job["status"] == "running":
        lines[0] += f", {job['stage']}, {job['progress']:.0%}"
    if job["error"]:
        lines[0] += f", {job['error']['code']}"
    if job["report"]:
        lines.append(staining.summary(Report.parse(job["report"])))
        lines += [f"Results are in {out}"] if out else []
    return "\n".join([*lines, f"View: {job['viewer_url']}"])
