"""The pages. They are the same for everyone and hold no data: their scripts fetch it through the API."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

router = APIRouter(tags=["pages"], default_response_class=HTMLResponse)

_FOLDER = Path(__file__).parent
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_POLICY = (
    f"default-src 'self'; img-src 'self' blob:; style-src 'self' {_EMPTY_STYLE}; "
    "object-src 'none'; base-uri 'none'; form-action 'none'"
)


class _Assets(StaticFiles):
    def file_response(self, *arguments: Any, **named: Any) -> Response:
        response = super().file_response(*arguments, **named)
        response.headers["Cache-Control"] = "no-cache"  # kept, but never mixed with a newer release's
        return response


def include_pages(app: FastAPI) -> None:
    app.mount("/static", _Assets(directory=_FOLDER / "static"))
    app.include_router(router)


def include_folder_pages(app: FastAPI) -> None:
    app.mount("/static", _Assets(directory=_FOLDER / "static"))
    app.get("/")(lambda: _page("folder.html"))
    app.get("/view/{job_id}")(viewer_page)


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
