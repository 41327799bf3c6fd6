"""Reading large bodies as streams, so that memory does not grow with the slide."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic_core import from_json
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from polystain_app.gateway.middleware import MOST_BODY_BYTES, lift_body_limit
from polystain_app.gateway.spool import SpoolFile
from polystain_models.errors import PolystainError
from polystain_service.settings import Settings

FORM = "multipart/form-data"
MOST_FIELDS = 200


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def pour(request: Request, sink: Callable[[bytes], object], settings: Settings) -> None:
    """Pass the body to `sink` in a thread. Chunks grow by themselves when they arrive faster than that."""
    settings.check_slide_size(int(request.headers.get("content-length", 0)) - MOST_BODY_BYTES)
    lift_body_limit(request)
    total_bytes = 0
    async for chunk in request.stream():
        total_bytes += len(chunk)
        settings.check_slide_size(total_bytes - MOST_BODY_BYTES)
        await run_in_threadpool(sink, chunk)


@dataclass
class Form:
    """A job's form. Of the file's name, which can be a patient's, only the extension is kept."""

    file: SpoolFile
    has_file: bool = False
    suffix: str = ""
    _texts: list[tuple[str, bytearray]] = field(default_factory=list)
    _headers: list[tuple[bytearray, bytearray]] = field(default_factory=list)
    _in_file: bool = False
    _text_bytes: int = 0
    _ended: bool = False

    async def read(self, request: Request, settings: Settings) -> None:
        boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary")
        if not boundary:
            raise _malformed("its Content-Type has no boundary; let the client set that header")
        try:
            parser = MultipartParser(
                boundary,
                {
                    "on_part_begin": self._headers.clear,
                    "on_header_begin": lambda: self._headers.append((bytearray(), bytearray())),
                    "on_header_field": lambda data, start, end: self._headers[-1][0].extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._headers[-1][1].extend(data[start:end]),
                    "on_headers_finished": self._begin_part,
                    "on_part_data": self._take,
                    "on_end": lambda: setattr(self, "_ended", True),
                },
            )
            await pour(request, parser.write, settings)
        except FormParserError:
            raise _malformed("it is not valid multipart/form-data") from None
        if not self._ended:
            raise _malformed("it was cut short")

    def fields(self) -> dict[str, Any]:
        """As the JSON request would have them. An empty field counts as not given."""
        found: dict[str, Any] = {}
        metadata: dict[str, Any] = {}
        for name, content in self._texts:
            try:
                value = content.decode()
            except UnicodeDecodeError:
                raise PolystainError("invalid_field", f"{name}: the text is not UTF-8") from None
            if name.startswith("metadata."):
                _set_once(metadata, name.removeprefix("metadata."), value)
            elif name == "metadata" and value:
                for key, each in _json_object(value).items():
                    _set_once(metadata, key, each)
            elif name == "stains":
                found[name] = f"{found.get(name, '')},{value}"
            elif value:
                _set_once(found, name, value)
        return {**found, "metadata": metadata}

    def _begin_part(self) -> None:
        headers = {bytes(name.lower()): bytes(value) for name, value in self._headers}
        options = parse_options_header(headers.get(b"content-disposition"))[1]
        if b"name" not in options:
            raise _malformed("a part has no name")
        name = options[b"name"].decode(errors="replace")
        self._in_file = name == "file"
        if not self._in_file:
            self._texts.append((name, bytearray()))
            if len(self._texts) > MOST_FIELDS:
                raise _malformed(f"it has over {MOST_FIELDS} fields")
        elif self.has_file:
            raise PolystainError("invalid_field", "file: send one slide a job; several files go as one ZIP")
        else:
            self.has_file = True
            self.suffix = PurePath(options.get(b"filename", b"").decode(errors="replace")).suffix

    def _take(self, data: bytes, start: int, end: int) -> None:
        if self._in_file:
            self.file.write(memoryview(data)[start:end])
            return
        name, content = self._texts[-1]
        content.extend(data[start:end])
        self._text_bytes += end - start
        if self._text_bytes > MOST_BODY_BYTES:
            raise PolystainError("invalid_field", f"{name}: too long; the slide goes in the field named file")


def _set_once(fields: dict[str, Any], name: str, value: Any) -> None:
    if fields.setdefault(name, value) != value:
        raise PolystainError("invalid_field", f"{name}: given twice, with different values")


def _json_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := from_json(text), dict):
            return value
    except ValueError:
        pass
    raise PolystainError(
        "invalid_field", "metadata: give a JSON object, or fields such as metadata.accession"
    )


def _malformed(reason: str) -> PolystainError:
    return PolystainError("malformed_request", f"the form cannot be read: {reason}")
