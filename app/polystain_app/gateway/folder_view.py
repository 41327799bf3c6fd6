"""`polystain view`: the viewer on a folder of results. It only reads, and answers what the viewer asks of the API."""

import hashlib
import hmac
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.responses import FileResponse

from polystain.cohort.entries import TABLE_FILE
from polystain.cohort.results import result_folders
from polystain.report import REPORT_FILE, Report
from polystain.tables import read_table
from polystain_app.browser import page_routes
from polystain_app.gateway import deepzoom, problems
from polystain_app.gateway.deps import Bearer
from polystain_app.gateway.layer_routes import Count
from polystain_app.gateway.pyramids import Pyramid
from polystain_models.errors import PolystainError
from polystain_service.store.folder import FolderStorage


class Results:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.folders: dict[str, Path] = {}
        """By id."""
        if not self.listed():
            raise PolystainError(
                "not_found", f"{root} holds no result; give a folder that `polystain run` wrote"
            )
        self._storage = FolderStorage(self.root)

    def listed(self) -> list[dict[str, Any]]:
        """The results as they lie now, and the cohort's slides that have none."""
        rows: list[dict[str, Any]] = []
        for folder in result_folders(self.root):
            if report := Report.read(folder):
                self.folders[_id(folder, report)] = folder
                rows.append(
                    {
                        "name": self._name(folder),
                        "id": _id(folder, report),
                        "qc": report.qc,
                        "stains": report.stains,
                    }
                )
        made = {row["name"] for row in rows}
        with suppress(PolystainError):
            lines = read_table(self.root / TABLE_FILE, ["id", "error", "detail"], [], "invalid_field")
            refused = (line.cells for line in lines if line.cells["error"] and line.cells["id"] not in made)
            rows += [{"name": each["id"], "error": each["detail"] or "Not stained yet."} for each in refused]
        return sorted(rows, key=lambda row: row["name"])

    def get(self, result_id: str) -> tuple[Path, Report]:
        """An id stands for one result, so a page never shows what a later run has put in its folder."""
        folder = self.folders.get(result_id)
        if folder and (report := Report.read(folder)) and _id(folder, report) == result_id:
            return folder, report
        raise PolystainError("not_found", "this result has been moved or replaced")

    def as_job(self, result_id: str) -> dict[str, Any]:
        folder, report = self.get(result_id)
        made = report.created_at or datetime.fromtimestamp((folder / REPORT_FILE).stat().st_mtime, UTC)
        return {
            "id": result_id,
            "local": True,
            "status": "failed" if report.rejection else "succeeded",
            "error": report.rejection and {"code": "qc_rejected", "detail": report.rejection},
            "metadata": {"accession": self._name(folder)},
            "created_at": made,
            "finished_at": made,
            "report": report,
        }

    def pyramid(self, result_id: str, layer: str) -> Pyramid:
        folder, report = self.get(result_id)
        for file in report.files:
            _require_inside(folder, file.name)
        return Pyramid(self._storage, f"{folder.relative_to(self.root)}/", report.files, layer)

    def _name(self, folder: Path) -> str:
        name = folder.name if folder == self.root else folder.relative_to(self.root).as_posix()
        return name.encode(errors="replace").decode()


def create_view(root: Path) -> tuple[FastAPI, str]:
    """The application, and the path that opens it. Its token keeps out other users and other sites' pages."""
    results, secret = Results(root), secrets.token_urlsafe(24)

    def require_token(bearer: Bearer, token: str = "") -> None:
        if not hmac.compare_digest((bearer.credentials if bearer else token).encode(), secret.encode()):
            raise PolystainError("unauthenticated", "open the link that `polystain view` printed")

    api = APIRouter(prefix="/v1", dependencies=[Depends(require_token), Depends(_never_kept)])

    @api.get("/results")
    def list_results() -> dict[str, Any]:
        return {"data": results.listed()}

    api.get("/jobs/{result_id}")(results.as_job)

    @api.get("/jobs/{result_id}/files/{name}")
    def download(result_id: str, name: str) -> FileResponse:
        folder, report = results.get(result_id)
        if name not in (REPORT_FILE, *(file.name for file in report.files)):
            raise PolystainError("not_found", "the result has no such file")
        return FileResponse(_require_inside(folder, name), filename=name)

    @api.get("/jobs/{result_id}/layers/{layer}.dzi")
    def describe(result_id: str, layer: str) -> Response:
        return Response(
            deepzoom.descriptor(results.pyramid(result_id, layer).layer), media_type="application/xml"
        )

    @api.get("/jobs/{result_id}/layers/{layer}_files/{level}/{column}_{row}.{format}")
    def tile(
        result_id: str, layer: str, level: Count, column: Count, row: Count, format: Literal["jpeg", "png"]
    ) -> Response:
        data = deepzoom.tile(results.pyramid(result_id, layer), level, column, row, format)
        return Response(data, media_type=f"image/{format}")

    app = FastAPI(openapi_url=None)
    problems.install(app)
    app.include_router(api)
    page_routes.include_folder_pages(app)
    alone = next((each for each, folder in results.folders.items() if folder == results.root), None)
    return app, f"/{f'view/{alone}' if alone else ''}#token={secret}"


def _never_kept(response: Response) -> None:
    response.headers["Cache-Control"] = "no-store"


def _id(folder: Path, report: Report) -> str:
    return hashlib.sha256(bytes(folder) + "".join(file.sha256 for file in report.files).encode()).hexdigest()[
        :32
    ]


def _require_inside(folder: Path, name: str) -> Path:
    """A report is only a file, and may have come from anywhere."""
    if Path(name).name != name or not (folder / name).is_file():
        raise PolystainError("not_found", "one of this result's files is missing from its folder")
    return folder / name
