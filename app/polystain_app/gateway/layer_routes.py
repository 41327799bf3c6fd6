"""A job's results as Deep Zoom images, for the viewer and for dashboards."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Response

from polystain_app.gateway import deepzoom, openapi
from polystain_app.gateway.deps import Gateway, GatewayDep, JobReader
from polystain_app.gateway.pyramids import Pyramid
from polystain_app.gateway.results import result_of, stored
from polystain_service.accounts import audit
from polystain_service.accounts.projects import Caller
from polystain_service.jobs import jobs

router = APIRouter(prefix="/v1/jobs/{job_id}/layers", tags=["layers"])

LayerName = Annotated[
    str,
    Path(
        description="A result file's name without its suffix, in any letter case. "
        "`VIRTUAL-` or `INPUT-` may be left out: `HE`, `panCK`, `panCK-confidence`."
    ),
]
Count = Annotated[int, Path(ge=0, le=2**31)]
_TILE_HEADERS = {"Cache-Control": "private, max-age=3600", "Vary": "Authorization"}


@router.get(
    "/{layer}.dzi", response_class=Response, responses=openapi.reply_as("Its size.", "application/xml")
)
def describe_layer(gateway: GatewayDep, caller: JobReader, job_id: str, layer: LayerName) -> Response:
    """The Deep Zoom descriptor, as OpenSeadragon reads it."""
    with stored():
        pyramid = _pyramid(gateway, caller, job_id, layer)
    with gateway.backends.database.write() as tx:
        audit.record(tx, caller, "view", job_id)
    return Response(deepzoom.descriptor(pyramid.layer), media_type="application/xml")


@router.get(
    "/{layer}_files/{level}/{column}_{row}.{format}",
    response_class=Response,
    responses=openapi.reply_as("The tile.", "image/jpeg", "image/png"),
)
def get_tile(
    gateway: GatewayDep,
    caller: JobReader,
    job_id: str,
    layer: LayerName,
    level: Count,
    column: Count,
    row: Count,
    format: Literal["jpeg", "png"],
) -> Response:
    """The H&E and the stains are JPEG. Maps are PNG with their stored values: 0 is glass, 1 is tissue that was
    not stained, and 2 to 255 rise with confidence or realism."""
    with stored():
        data = deepzoom.tile(_pyramid(gateway, caller, job_id, layer), level, column, row, format)
    return Response(data, headers=_TILE_HEADERS, media_type=f"image/{format}")


def _pyramid(gateway: Gateway, caller: Caller, job_id: str, layer: str) -> Pyramid:
    with gateway.backends.database.read() as tx:
        result = result_of(jobs.get(tx, caller.project, job_id))
    return Pyramid(gateway.backends.storage, result.prefix, result.report.files, layer)
