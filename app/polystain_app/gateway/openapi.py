"""What FastAPI cannot infer for the OpenAPI document: bodies that routes read themselves, and the errors."""

from typing import Any

from pydantic import BaseModel

from polystain_app.gateway import problems
from polystain_service.jobs.request import PRIORITIES, JobRequest

_BINARY = {"type": "string", "format": "binary"}
_FILE: dict[str, Any] = {"content": {"*/*": {"schema": {}}}}


def _body(content: dict[str, Any]) -> dict[str, Any]:
    return {
        "requestBody": {"required": True, "content": {kind: {"schema": s} for kind, s in content.items()}}
    }


def reply_as(description: str, *media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"description": description, "content": {each: {} for each in media_types}}}


def json_body(model: type[BaseModel]) -> dict[str, Any]:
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

    return _body({"application/json": written_out(schema)})


def _job_body() -> dict[str, Any]:
    schema = JobRequest.model_json_schema()
    del schema["$defs"]
    fields = schema["properties"]
    names = {
        "type": "string",
        "description": "Separated by commas, in any letter case.",
        "examples": ["panCK"],
    }
    corners = {"type": "string", "description": "X,Y,W,H in the slide's full-resolution pixels."}
    numbers = {"type": "array", "items": {"type": "integer"}, "minItems": 4, "maxItems": 4}
    fields["priority"] = {"anyOf": [fields["priority"], {"enum": list(PRIORITIES)}]}
    in_json = {"stains": {"anyOf": [fields["stains"], names]}, "region": {"anyOf": [numbers, corners]}}
    metadata = {"type": "string", "description": "A JSON object. Fields named `metadata.KEY` do the same."}
    in_form = {"file": _BINARY, "stains": names, "region": corners, "metadata": metadata}
    return _body(
        {
            "multipart/form-data": {"type": "object", "required": ["stains"], "properties": fields | in_form},
            "application/json": schema | {"properties": fields | in_json},
        }
    )


JOB_BODY = _job_body()
RAW_BODY = _body({"application/octet-stream": _BINARY})
DELETED: dict[str, Any] = {
    "status_code": 204,
    "responses": {
        202: {"description": "It can no longer be read, but the storage has yet to delete its files."}
    },
}
FILE_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {"description": "The file.", **_FILE},
    206: {"description": "The range that was asked for.", **_FILE},
    304: {"description": "It matches `If-None-Match`."},
}


def add_problems(document: dict[str, Any]) -> None:
    """Replace FastAPI's own validation error, which this service never sends."""
    schemas = document["components"]["schemas"]
    schemas["Problem"] = problems.Problem.model_json_schema()
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for operations in document["paths"].values():
        for method, operation in operations.items():
            body = {} if method == "head" else {"content": content}
            operation["responses"].pop("422", None)
            operation["responses"]["4XX"] = {"description": "A refusal; `code` says why.", **body}
            operation["responses"]["503"] = {"description": "Try again after `Retry-After`.", **body}
