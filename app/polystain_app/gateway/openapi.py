"""What FastAPI cannot infer for the OpenAPI document: bodies that routes read themselves, and the errors."""

from typing import Any

from pydantic import BaseModel

from polystain_app.gateway import problems
from polystain_service.jobs.request import PRIORITIES, JobRequest

_PARAMETERS = {
    **{
        f"{each}_id": f"The {each}'s `id`." for each in ("job", "slide", "upload", "note", "study", "sitting")
    },
    "name": "The file's.",
    "number": "The part's place in the file, from 1.",
    "level": "Deep Zoom's: 0 is one pixel, and each further level is twice as wide.",
    "column": "Of 256 px tiles, from 0.",
    "row": "Of 256 px tiles, from 0.",
    "format": "The one that the layer's `.dzi` names.",
    "case": "From 1.",
    "position": "The image's place in the case.",
    "limit": "The most items on one page.",
    "subject": "Only the events about this job, slide, upload, study or model.",
}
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


def _either(schema: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, other], "description": schema["description"]}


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
    fields["priority"] = _either(fields["priority"], {"enum": list(PRIORITIES)})
    in_json = {"stains": _either(fields["stains"], names), "region": _either(corners, numbers)}
    metadata = {"type": "string", "description": "A JSON object. Fields named `metadata.KEY` do the same."}
    in_form = {
        "file": _BINARY | {"description": "The slide. One of several files goes as a ZIP."},
        "stains": names,
        "region": corners,
        "metadata": metadata,
    }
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


def complete(document: dict[str, Any]) -> None:
    """Explain the parameters, and replace FastAPI's own validation error, which this service never sends."""
    schemas = document["components"]["schemas"]
    schemas["Problem"] = problems.Problem.model_json_schema()
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for operations in document["paths"].values():
        for method, operation in operations.items():
            body = {} if method == "head" else {"content": content}
            for parameter in operation.get("parameters", ()):
                if "description" not in parameter:
                    parameter["description"] = _PARAMETERS[parameter["name"]]
            operation["responses"].pop("422", None)
            operation["responses"]["4XX"] = {"description": "A refusal; `code` says why.", **body}
            operation["responses"]["503"] = {"description": "Try again after `Retry-After`.", **body}
