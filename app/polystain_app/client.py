"""The service's Python client, which `polystain submit` uses too. Every call is safe to repeat."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
import tenacity

from polystain.publishing import draft_folder
from polystain.report import REPORT_FILE
from polystain.slides import packing
from polystain_app.replies import Job, Model, Page, Upload
from polystain_models import catalog
from polystain_models.errors import PolystainError
from polystain_models.manifest import same_name
from polystain_service.jobs.request import JobRequest
from polystain_service.store.storage import sha256_of

Progress = Callable[[str, float], None]

PASSING = (
    "service_unreachable",
    "not_ready",
    "too_many_requests",
    "storage_unavailable",
    "checksum_mismatch",
    "upload_incomplete",
)
WORTH_ANOTHER_JOB = ("worker_lost", "internal", "model_unavailable", "worker_disk_full")
"""Error codes that say nothing about the slide."""


class Client:
    def __init__(
        self, url: str, key: str, progress: Progress = lambda stage, share: None, patience_seconds: float = 60
    ) -> None:
        """Once the service has answered, an outage of up to `patience_seconds` is waited out."""
        self._url = url
        self._progress = progress
        self._patience_seconds = patience_seconds
        self._has_answered = False
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {key.strip()}"},
                timeout=httpx.Timeout(120, connect=10),
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise PolystainError(
                "invalid_setting", "the service's URL or the API key is malformed"
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def models(self) -> list[Model]:
        return Page[Model].model_validate(self._call("GET", "/v1/models")).data

    def model(self, name: str | None = None) -> Model:
        """The one that a job would get now: NAME, NAME@VERSION, or without a name the default."""
        models = self.models()
        for each in [*(each for each in models if each.default), *reversed(models)]:
            if (
                each.default
                if name is None
                else same_name(name) in map(same_name, (each.name, catalog.label(each)))
            ):
                return each
        valid = ", ".join(map(catalog.label, models))
        raise PolystainError("unknown_model", f"the service has no model {name!r}; it has {valid}")

    def submit(self, slide: str | Path, stains: Sequence[str], *, again: bool = False, **fields: Any) -> Job:
        """Upload what the service lacks of the slide, and return its job: with `again`, always a new one.
        `fields` are those of a job."""
        request = JobRequest.parse({"stains": stains} | fields)
        # Pinned, or a version that was added since would be answered with the older one's job.
        model = self.model(request.model)
        body = request.model_dump(mode="json", exclude_defaults=True) | {"model": catalog.label(model)}
        if not {same_name(each.name) for each in model.stains}.issuperset(map(same_name, request.stains)):
            self._create_job(body | {"slide_id": "none"}, "")  # the service refuses it, before any upload
        slide_id = body["slide_id"] = self.upload(slide)
        key = json.dumps(body, sort_keys=True) + model.sha256 + (str(time.time()) if again else "")
        while True:
            key = hashlib.sha256(key.encode()).hexdigest()
            try:
                reply = self._retrying(partial(self._create_job, body, key))
            except PolystainError as error:
                if error.code not in (*PASSING, "queue_full") and not any(self.jobs(slide_id=slide_id)):
                    self._call("DELETE", f"/v1/slides/{slide_id}")
                raise
            job = Job.model_validate_json(reply.content)
            in_vain = job.status == "canceled" or (job.error and job.error.code in WORTH_ANOTHER_JOB)
            if not (in_vain and "Idempotent-Replayed" in reply.headers):
                return job

    def upload(self, slide: str | Path) -> str:
        """The slide's id. The file's name is not sent."""
        with _one_file(Path(slide)) as path:
            self._progress("reading", 0)
            whole = {"bytes": path.stat().st_size, "sha256": sha256_of(path), "keep": False}
            return self._retrying(lambda: self._upload_missing_parts(path, whole))

    def job(self, job_id: str) -> Job:
        return Job.model_validate(self._call("GET", _address(job_id)))

    def jobs(self, metadata: dict[str, str] | None = None, **filters: str) -> Iterator[Job]:
        """The project's jobs, newest first. `filters` are those of GET /v1/jobs."""
        filters |= {f"metadata.{name}": value for name, value in (metadata or {}).items()}
        cursor: str | None = ""
        while cursor is not None:
            page = Page[Job].model_validate(
                self._call("GET", "/v1/jobs", params={**filters, "cursor": cursor})
            )
            yield from page.data
            cursor = page.next_cursor

    def wait(self, job: Job) -> Job:
        """The job once it has ended, however it did."""
        while job.finished_at is None:
            self._progress(
                f"queued, place {job.queue_position}" if job.queue_position else job.stage, job.progress
            )
            job = Job.model_validate(self._call("GET", _address(job.id), params={"wait": 1}))
        return job

    def download(self, job: Job, out: str | Path) -> None:
        """The files appear in `out` together, each checked against its hash."""
        names = [*(file.name for file in job.files), REPORT_FILE]
        with draft_folder(Path(out)) as draft:
            for number, name in enumerate(names):
                self._progress("downloading", number / len(names))
                # Each try that brings more bytes gets the whole patience again.
                while not self._retrying(partial(self._download_more, job.id, draft / Path(name).name)):
                    pass

    def cancel(self, job_id: str) -> Job:
        return Job.model_validate(self._call("POST", f"{_address(job_id)}/cancel"))

    def delete(self, job_id: str) -> None:
        """With its results, and the slide that came with it."""
        self._call("DELETE", _address(job_id))

    def _call(self, method: str, path: str, **options: Any) -> Any:
        response = self._retrying(lambda: self._send(method, path, **options))
        return response.json() if response.content else None

    def _create_job(self, body: dict[str, Any], key: str) -> httpx.Response:
        return self._send("POST", "/v1/jobs", json=body, headers={"Idempotency-Key": key})

    def _upload_missing_parts(self, path: Path, whole: dict[str, Any]) -> str:
        upload = Upload.model_validate_json(self._send("POST", "/v1/uploads", json=whole).content)
        if upload.slide_id:
            return upload.slide_id
        address, number = f"/v1/uploads/{upload.id}", 0
        arrived = {part.number: part.sha256 for part in upload.parts}
        with path.open("rb") as file:
            while content := file.read(upload.part_bytes):
                number += 1
                sha256 = hashlib.sha256(content).hexdigest()
                if arrived.get(number) != sha256:
                    self._call("PUT", f"{address}/parts/{number}", content=content, params={"sha256": sha256})
                self._progress("uploading", file.tell() / upload.bytes)
        # The service reads and stores the whole slide before it answers.
        return str(self._send("POST", f"{address}/complete", timeout=120 + upload.bytes / 5e6).json()["id"])

    def _download_more(self, job_id: str, target: Path) -> bool:
        """Whether the file is now whole."""
        with target.open("ab") as file:
            had_bytes, path = file.tell(), f"{_address(job_id)}/files/{quote(target.name)}"
            headers = {"Range": f"bytes={had_bytes}-"} if had_bytes else {}
            try:
                with (
                    self._connection_faults(),
                    closing(self._send("GET", path, True, headers=headers)) as response,
                ):
                    for chunk in response.iter_bytes():
                        file.write(chunk)
            except PolystainError:
                if file.tell() == had_bytes:
                    raise
                return False
        if sha256_of(target) not in response.headers["ETag"]:
            target.unlink()
            raise PolystainError("checksum_mismatch", f"{target.name} was damaged on its way here")
        return True

    def _send(self, method: str, path: str, stream: bool = False, **options: Any) -> httpx.Response:
        with self._connection_faults():
            response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
            if response.is_success:
                self._has_answered = True
                return response
            response.read()
        if response.headers.get("Content-Type") != "application/problem+json":  # a proxy, or another server
            raise PolystainError("service_unreachable", f"{self._url} answered {response.status_code}")
        raise PolystainError(response.json()["code"], response.json()["detail"])

    @contextmanager
    def _connection_faults(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            detail = f"no answer from {self._url} ({error}); check --url, then run this again to go on"
            raise PolystainError("service_unreachable", detail) from error

    def _retrying[T](self, attempt: Callable[[], T]) -> T:
        def may_pass(error: BaseException) -> bool:
            return isinstance(error, PolystainError) and error.code in PASSING and self._has_answered

        def has_lasted(state: tenacity.RetryCallState) -> bool:  # a long try is no outage
            return state.idle_for > self._patience_seconds

        pauses = tenacity.wait_exponential(0.5, max=5)
        return tenacity.Retrying(
            stop=has_lasted, wait=pauses, retry=tenacity.retry_if_exception(may_pass), reraise=True
        )(attempt)


def _address(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}"


@contextmanager
def _one_file(slide: Path) -> Iterator[Path]:
    try:
        if files := packing.members(slide):
            with tempfile.TemporaryDirectory() as folder:
                packing.pack(files, archive := Path(folder, "slide.zip"))
                yield archive
        elif slide.is_dir() or not slide.stat().st_size:
            raise PolystainError("slide_corrupt", "the slide is empty")
        elif slide.suffix.lower() == ".mrxs":
            from polystain.slides.open import LONE_MIRAX

            raise PolystainError("unsupported_format", LONE_MIRAX)
        else:
            yield slide
    except OSError as error:
        raise PolystainError("not_found", f"the slide cannot be read: {error.strerror}") from error
