"""`polystain submit` and `polystain jobs`: a running service, over HTTP."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from polystain.options import StainOptions
from polystain_app.cli import staining
from polystain_app.cli.console import JsonFlag, print_json, progress_bar, teller
from polystain_app.cli.options import with_stain_options
from polystain_models.errors import PolystainError

if TYPE_CHECKING:
    from polystain_app.client import Client
    from polystain_app.replies import Job

jobs = typer.Typer(help="A service's jobs.", no_args_is_help=True)

LOCAL_URL = "http://127.0.0.1:8000"
Url = Annotated[str, typer.Option(envvar="POLYSTAIN_URL", help="The service.")]
Key = Annotated[str, typer.Option("--key", "--api-key", envvar="POLYSTAIN_API_KEY", show_envvar=True)]
Metadata = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="May be repeated.")]
Wait = Annotated[bool, typer.Option("--wait", help="Until the job ends.")]
Out = Annotated[Path | None, typer.Option("--out", "-o", help="Wait, then download the results here.")]
JobId = Annotated[str, typer.Argument(metavar="ID")]


@with_stain_options
def submit(
    inputs: staining.Inputs,
    options: StainOptions,
    url: Url = LOCAL_URL,
    key: Key = "",
    wait: Wait = False,
    out: Out = None,
    model: Annotated[str | None, typer.Option(help="One of the service's: NAME or NAME@VERSION.")] = None,
    priority: Annotated[str, typer.Option(help="low, normal, high, or -100 to 100.")] = "normal",
    metadata: Metadata = None,
    webhook_url: str | None = None,
    again: Annotated[
        bool, typer.Option("--again", help="A new job, even if this one was sent before.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Send slides to a service. Run it again to resume: nothing is uploaded or stained twice."""
    from polystain.cohort.entries import Entry, is_single, list_entries
    from polystain.cohort.run import ENDS_A_RUN, run_cohort
    from polystain.cohort.summary import Outcome
    from polystain_models.catalog import label
    from polystain_models.manifest import same_name

    single = is_single(inputs, out)
    entries = [Entry("", inputs[0], options)] if single else list_entries(inputs, options, out)
    sent: dict[Entry, Job] = {}
    faults: dict[Entry, PolystainError] = {}

    @contextmanager
    def sparing_the_others(entry: Entry) -> Iterator[None]:
        try:
            yield
        except PolystainError as error:
            if error.code in ENDS_A_RUN or (single and not sent):
                raise
            faults[entry] = error

    def collect(entry: Entry, folder: Path | None) -> None:
        if entry in faults:
            raise faults[entry]
        sent[entry] = client.wait(sent[entry])
        _collect(client, sent[entry], folder)

    with _client(url, key) as client:
        chosen = client.model(model)  # one for the whole cohort, even if another is added meanwhile
        fields: dict[str, Any] = {
            "model": label(chosen),
            "priority": priority,
            "metadata": _pairs(metadata),
            "webhook_url": webhook_url,
        }
        for number, entry in enumerate(
            entries, 1
        ):  # all are sent first, so that the workers never wait for us
            with sparing_the_others(entry):
                sent[entry] = client.submit(entry.slide, again=again, **dict(entry.options), **fields)
            if not single:
                teller(as_json)(f"Sent {number} of {len(entries)}")
        if out and not single:
            names = [
                each.name for each in chosen.stains if same_name(each.name) in map(same_name, options.stains)
            ]
            outcomes = run_cohort(entries, names, chosen.sha256, out, collect, again, teller(as_json))
            faults |= {each.entry: each.error for each in outcomes if each.error}
        for entry in list(sent) if wait or out else ():
            with sparing_the_others(entry):
                collect(entry, out if single else None)

    if as_json:
        results = [
            sent[each].model_dump(mode="json")
            if each in sent
            else {"error": {"code": faults[each].code, "detail": faults[each].detail}}
            for each in entries
        ]
        print_json(results[0] if single else results)
    elif single or not out:
        for entry, job in sent.items():
            print(f"{'' if single else f'{entry.slide}: '}{_describe(job, out)}")
    if single and faults:
        raise faults[entries[0]]
    staining.end_with_errors([Outcome(each, error=faults.get(each)) for each in entries])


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
    with _client(url, key) as client:
        found = list(islice(client.jobs(_pairs(metadata), **filters), limit or None))
    if as_json:
        print_json([job.model_dump(mode="json") for job in found])
        return
    for job in found:
        # repr keeps control characters in someone's metadata from reaching the terminal.
        labels = repr(job.metadata) if job.metadata else ""
        print(
            job.id,
            f"{job.created_at:%Y-%m-%dT%H:%M:%S}",
            f"{job.status:9}",
            ",".join(job.stains),
            labels,
            sep="  ",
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
        job = client.cancel(job_id)
    _show(job, None, as_json)


@jobs.command()
def delete(job_id: JobId, url: Url = LOCAL_URL, key: Key = "", as_json: JsonFlag = False) -> None:
    """Delete a job, its results, and the slide that came with it."""
    with _client(url, key) as client:
        client.delete(job_id)
    if as_json:
        print_json({"deleted": job_id})
        return
    print(f"{job_id} deleted")


@contextmanager
def _client(url: str, key: str) -> Iterator[Client]:
    from polystain_app.client import Client

    if not key.strip():
        raise PolystainError("unauthenticated", "set POLYSTAIN_API_KEY, or give --key")
    with progress_bar() as progress, Client(url, key, progress) as client:
        yield client


def _collect(client: Client, job: Job, out: Path | None) -> None:
    """Download what an ended job has, a rejected slide's QC map included; then raise if it did not succeed."""
    if out and job.report:
        client.download(job, out)
    if job.status != "succeeded":
        raise PolystainError(**dict(job.error or {"code": "canceled", "detail": "the job was canceled"}))


def _pairs(given: list[str] | None) -> dict[str, str]:
    if any("=" not in each for each in given or ()):
        raise PolystainError("invalid_field", "metadata: give KEY=VALUE, such as accession=S27-00123")
    return dict(each.split("=", 1) for each in given or ())


def _show(job: Job, out: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(job.model_dump(mode="json"))
        return
    print(_describe(job, out))


def _describe(job: Job, out: Path | None) -> str:
    lines = [f"{job.id} {job.status}"]
    if job.status == "running":
        lines[0] += f", {job.stage}, {job.progress:.0%}"
    if job.error:
        lines[0] += f", {job.error.code}"
    if job.report:
        lines.append(staining.summary(job.report))
        lines += [f"Results are in {out}"] if out else []
    return "\n".join([*lines, f"View: {job.viewer_url}"])
