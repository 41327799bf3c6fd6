"""The pages. They are the same for everyone and hold no data: their scripts fetch it through the API."""

import hashlib
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from polystain_models.errors import PolystainError

router = APIRouter(tags=["pages"], default_response_class=HTMLResponse)

_FOLDER = Path(__file__).parent
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_POLICY = (
    f"default-src 'self'; img-src 'self' blob:; style-src 'self' {_EMPTY_STYLE}; "
    "object-src 'none'; base-uri 'none'; form-action 'none'"
)
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml", ".txt": "text/plain"}


class Assets:
    """The static files, held in memory: the viewer's first picture waits for thirty of them."""

    def __init__(self) -> None:
        root = _FOLDER / "static"
        self._files = {
            path.relative_to(root).as_posix(): (data, media_type, f'"{hashlib.sha256(data).hexdigest()}"')
            for suffix, media_type in _MEDIA_TYPES.items()
            for path in root.rglob(f"*{suffix}")
            for data in [path.read_bytes()]
        }

    async def serve(self, request: Request) -> Response:
        if (found := self._files.get(request.path_params["name"])) is None:
            raise PolystainError("not_found", "there is no such file")
        data, media_type, etag = found
        headers = {"ETag": etag, "Cache-Control": "no-cache"}  # kept, but never mixed with a newer release's
        if etag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(data, headers=headers, media_type=media_type)


def _page(name: str, embeddable: bool = False) -> HTMLResponse:
    policy = _POLICY if embeddable else f"{_POLICY}; frame-ancestors 'none'"
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    return HTMLResponse((_FOLDER / "pages" / name).read_bytes(), headers=headers)


@router.get("/")
def start_page() -> HTMLResponse:
    return _page("start.html")


@router.get("/view/{job_id}")
def viewer_page(job_id: str) -> HTMLResponse:
    """A job's `viewer_url` leads here. A LIMS may show it in a frame."""
    return _page("view.html", embeddable=True)


@router.get("/rate/{study_id}")
def rating_page(study_id: str) -> HTMLResponse:
    """A study's `rating_url` leads here."""
    return _page("rate.html")


@router.get("/docs")
def reference_page() -> HTMLResponse:
    return _page("docs.html")
