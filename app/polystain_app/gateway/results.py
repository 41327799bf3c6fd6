"""What the routes that read or delete stored files share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fastapi import Response

from polystain.report import Report
from polystain_models.errors import PolystainError
from polystain_service.store import garbage
from polystain_service.store.backends import Backends
from polystain_service.store.records import JobRecord
from polystain_service.store.storage import unavailable
from polystain_service.store.tables import UNFINISHED


@dataclass(frozen=True)
class Result:
    report: Report
    prefix: str
    """Of its files in storage."""


def result_of(job: JobRecord) -> Result:
    if job.status in UNFINISHED:
        raise PolystainError("job_not_finished", f"the job is {job.status}; poll it with ?wait=50")
    if not (job.report and job.results):
        raise PolystainError("not_found", f"the job has no results: its status is {job.status}")
    return Result(Report.model_validate(job.report), job.results)


@contextmanager
def stored() -> Iterator[None]:
    """Around reading objects that the database says exist."""
    try:
        yield
    except FileNotFoundError:
        raise unavailable("the file is not in it") from None


def deleted(backends: Backends, prefixes: Sequence[str]) -> Response:
    """The reply to a deletion that has been committed."""
    return Response(status_code=204 if garbage.sweep_now(backends, prefixes) else 202)
