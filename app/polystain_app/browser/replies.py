"""What the browser's routes share: a job's report, and how bodies and replies are documented."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel

from polystain.report import Report
from polystain_models.errors import PolystainError
from polystain_worker.database import Row
from polystain_worker.storage import unavailable
from polystain_worker.tables import UNFINISHED


def report_of(job: Row) -> Report:
    if job.status in UNFINISHED:
        raise PolystainError("job_not_finished", f"the job is {job.status}; poll it with ?wait=50")
    if not job.report:
        raise PolystainError("not_found", f"the job has no results: its status is {job.status}")
    return Report.model_validate(job.report)


@contextmanager
def stored() -> Iterator[None]:
    """Around reading objects that the database says exist."""
    try:
        yield
    except FileNotFoundError:
        raise unavailable("the file is not in it") from None


def reply_as(description: str, *media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"description": description, "content": {each: {} for each in media_types}}}


def nested_body(model: type[BaseModel]) -> dict[str, Any]:
    """A JSON body whose inner records are written out, since it can't refer to the document's components."""
    schema = model.model_json_schema()
    inner = schema.pop("$defs", {})

    def written_out(part: Any) -> Any:
        if isinstance(part, list):
            return [written_out(each) for each in part]
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            return written_out(inner[part["$ref"].rpartition("/")[2]])
        return {name: written_out(each) for name, each in part.items()}

    return {
        "requestBody": {"required": True, "content": {"application/json": {"schema": written_out(schema)}}}
    }
