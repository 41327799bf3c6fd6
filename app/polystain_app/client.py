"""The HTTP client behind `polystain submit`, `polystain jobs` and the demo. Every call is safe to repeat."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx

from polystain.publishing import draft_folder
from polystain.report import REPORT_FILE
from polystain_models.errors import PolystainError
from polystain_worker import packing
from polystain_worker.storage import sha256_of

T = TypeVar("T")
Json = dict[str, Any]
Progress = Callable[[str, float], None]

PASSING = (
    "service_unreachable",
    "not_ready",
    "storage_unavailable",
    "checksum_mismatch",
    "upload_incomplete",
)
WORTH_ANOTHER_JOB = (None, "worker_lost", "internal", "model_unavailable")
"""Error codes, and a canceled job's none, that say nothing about the slide."""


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

    def call(self, method: str, path: str, **options: Any) -> Any:
        response = self._retrying(lambda: self._send(method, path, **options))
        return response.json() if response.content else None

    def job(self, job_id: str, method: str = "GET", action: str = "", **options: Any) -> Any:
        return self.call(method, f"/v1/jobs/{quote(job_id, safe='')}{action}", **options)

    def jobs(self, filters: dict[str, str]) -> Iterator[Json]:
        page: Json = {"next_cursor": ""}
        while page["next_cursor"] is not None:
            page = self.call("GET", "/v1/jobs", params={**filters, "cursor": page["next_cursor"]})
            yield from page["data"]

    def stains(self, model: str | None) -> list[str]:
        """Of the model that a job with this `model` field would get; none if there is no such model."""
        for each in reversed(self.call("GET", "/v1/models")["data"]):
            names = (each["name"].casefold(), f"{each['name']}@{each['version']}".casefold())
            if model.casefold() in names if model else each["default"]:
                return [stain["name"] for stain in each["stains"]]
        return []

    def submit(self, slide: Path, fields: Json, again: bool = False) -> Json:
        """Upload what the service lacks of the slide, and return its job: with `again`, always a new one."""
        known = {name.casefold() for name in self.stains(fields.get("model"))}
        if not known.issuperset(name.casefold() for name in fields["stains"]):
            self._create_job({**fields, "slide_id": "none"}, "")  # the service refuses it, before any upload
        slide_id = self.upload(slide)
        body = {**fields, "slide_id": slide_id}
        key = json.dumps(body, sort_keys=True) + (str(time.time()) if again else "")
        while True:
            key = hashlib.sha256(key.encode()).hexdigest()
            try:
                reply = self._retrying(partial(self._create_job, body, key))
            except PolystainError as error:
                if error.code not in (*PASSING, "queue_full") and not any(self.jobs({"slide_id": slide_id})):
                    self.call("DELETE", f"/v1/slides/{slide_id}")
                raise
            job: Json = reply.json()
            in_vain = (
                job["status"] in ("failed", "canceled")
                and (job["error"] or {}).get("code") in WORTH_ANOTHER_JOB
            )
            if not (in_vain and "Idempotent-Replayed" in reply.headers):
                return job

    def upload(self, slide: Path) -> str:
        """The slide's id. The file's name is not sent."""
        with _one_file(slide) as path:
            self._progress("reading", 0)
            whole = {"bytes": path.stat().st_size, "sha256": sha256_of(path), "keep": False}
            return self._retrying(lambda: self._upload_missing_parts(path, whole))

    def wait(self, job: Json) -> Json:
        while job["status"] in ("queued", "running"):
            place = job["queue_position"]
            self._progress(f"queued, place {place}" if place else job["stage"], job["progress"])
            job = self.job(job["id"], params={"wait": 1})
        return job

    def download(self, job: Json, out: Path) -> None:
        """The files appear in `out` together, each checked against its hash."""
        with draft_folder(out) as draft:
            for number, file in enumerate([*job["files"], {"name": REPORT_FILE}]):
                self._progress("downloading", number / (len(job["files"]) + 1))
                target = draft / Path(file["name"]).name
                self._retrying(partial(self._download_rest, job["id"], target))

    def _create_job(self, body: Json, key: str) -> httpx.Response:
        return self._send("POST", "/v1/jobs", json=body, headers={"Idempotency-Key": key})

    def _upload_missing_parts(self, path: Path, whole: Json) -> str:
        upload = self._send("POST", "/v1/uploads", json=whole).json()
        if upload["slide_id"]:
            return str(upload["slide_id"])
        address, number = f"/v1/uploads/{upload['id']}", 0
        arrived = {part["number"]: part["sha256"] for part in upload["parts"]}
        with path.open("rb") as file:
            while content := file.read(upload["part_bytes"]):
                number += 1
                sha256 = hashlib.sha256(content).hexdigest()
                if arrived.get(number) != sha256:
                    self.call("PUT", f"{address}/parts/{number}", content=content, params={"sha256": sha256})
                self._progress("uploading", file.tell() / whole["bytes"])
        # The service reads and stores the whole slide before it answers.
        return str(self._send("POST", f"{address}/complete", timeout=120 + whole["bytes"] / 5e6).json()["id"])

    def _download_rest(self, job_id: str, target: Path) -> None:
        with target.open("ab") as file:
            headers = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
            path = f"/v1/jobs/{job_id}/files/{quote(target.name)}"
            with (
                self._connection_faults(),
                closing(self._send("GET", path, True, headers=headers)) as response,
            ):
                for chunk in response.iter_bytes():
                    file.write(chunk)
        if sha256_of(target) not in response.headers["ETag"]:
            target.unlink()
            raise PolystainError("checksum_mismatch", f"{target.name} was damaged on its way here")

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

    def _retrying(self, attempt: Callable[[], T]) -> T:
        deadline, pause_seconds = None, 0.25
        while True:
            try:
                return attempt()
            except PolystainError as error:
                deadline = deadline or time.monotonic() + self._patience_seconds
                if error.code not in PASSING or not self._has_answered or time.monotonic() > deadline:
                    raise
            time.sleep(pause_seconds := min(2 * pause_seconds, 5))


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
