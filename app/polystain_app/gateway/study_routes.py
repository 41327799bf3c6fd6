"""Blinded rating. A study's link lets its holder rate; only a key sees what others have rated."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from polystain_app.gateway import openapi
from polystain_app.gateway.deps import Bearer, Gateway, GatewayDep, KeyHolder, json_body, key_or_link_holder
from polystain_app.gateway.results import stored
from polystain_app.gateway.spreadsheet import CsvResponse, csv_response
from polystain_app.gateway.views import base_url, reply
from polystain_app.replies import Page, Time
from polystain_models.errors import PolystainError
from polystain_models.schema import Record
from polystain_service.accounts import links
from polystain_service.accounts.projects import Caller
from polystain_service.reviews import studies
from polystain_service.reviews.notes import PersonName
from polystain_service.reviews.studies import Rating, SourceSummary
from polystain_service.store import garbage
from polystain_service.store.database import Transaction
from polystain_service.store.records import SittingRecord, StudyRecord

router = APIRouter(prefix="/v1/studies", tags=["blinded rating"])


def _rater(gateway: GatewayDep, bearer: Bearer, study_id: str) -> Caller:
    return key_or_link_holder(gateway, bearer, None, study_id)


Rater = Annotated[Caller, Depends(_rater)]


class Study(BaseModel):
    id: str
    name: str
    stain: str
    cases: int
    images: int = Field(description="Stained images in a case: the real one, and one for each model.")
    rating_url: str | None = Field(description="For raters. None when asked for with such a link.")
    created_at: Time


class StudySummary(BaseModel):
    raters: list[str] = Field(description="One for each finished sitting.")
    sources: list[SourceSummary]


class SittingRequest(Record):
    rater: Annotated[PersonName, Field(min_length=1)]


class Sitting(BaseModel):
    id: str
    rater: str
    next_case: int | None = Field(description="The first that is not rated yet.")
    summary: list[SourceSummary] | None = Field(description="Of this sitting, once all its cases are rated.")


class CaseRatings(Record):
    ratings: tuple[Rating, ...] = Field(description="In the order of the images' positions.")


@router.get("")
def list_studies(request: Request, gateway: GatewayDep, caller: KeyHolder) -> Page[Study]:
    """Newest first. `polystain rating create` makes one."""
    with gateway.backends.database.read() as tx:
        rows = studies.of_project(tx, caller.project)
        return Page(data=[_study_view(tx, row, gateway, caller, request) for row in rows])


@router.get("/{study_id}")
def get_study(request: Request, gateway: GatewayDep, caller: Rater, study_id: str) -> Study:
    with gateway.backends.database.read() as tx:
        return _study_view(tx, studies.get(tx, caller.project, study_id), gateway, caller, request)


@router.delete("/{study_id}", status_code=204)
def delete_study(gateway: GatewayDep, caller: KeyHolder, study_id: str) -> None:
    """With its images and ratings."""
    with gateway.backends.database.write() as tx:
        studies.remove(tx, caller, study_id)
    garbage.sweep_now(gateway.backends, [studies.prefix(study_id)])


@router.get("/{study_id}/summary")
def summarise_study(gateway: GatewayDep, caller: KeyHolder, study_id: str) -> StudySummary:
    """Of finished sittings only, so that it tells nothing about one in progress."""
    with gateway.backends.database.read() as tx:
        study = studies.get(tx, caller.project, study_id)
        finished = studies.finished_sittings(tx, study)
        sources = studies.summarise(tx, study, finished)
    return StudySummary(raters=[sitting.rater for sitting in finished], sources=sources)


@router.get("/{study_id}/ratings.csv", response_class=CsvResponse)
def export_ratings(gateway: GatewayDep, caller: KeyHolder, study_id: str) -> CsvResponse:
    """One row for each image of each finished sitting."""
    with gateway.backends.database.read() as tx:
        study = studies.get(tx, caller.project, study_id)
        rows = [
            (
                *(sitting.id, sitting.rater, study.stain),
                *(each.case_number, study.patches[each.case_number - 1], study.sources[each.source]),
                *(studies.order(sitting, each.case_number).index(each.source) + 1, each.score, each.comment),
            )
            for sitting in studies.finished_sittings(tx, study)
            for each in studies.ratings_of(tx, sitting)
        ]
    headings = ["sitting_id", "rater", "stain", "case", "patch", "source", "position", "score", "comment"]
    return csv_response(f"ratings-{study.id}.csv", headings, rows)


@router.post("/{study_id}/sittings", status_code=201, openapi_extra=openapi.json_body(SittingRequest))
async def begin_sitting(request: Request, gateway: GatewayDep, caller: Rater, study_id: str) -> Sitting:
    """One rater's pass through the cases, with the images of each in a new random order."""
    fields = await json_body(request)

    def begin() -> Sitting:
        with gateway.backends.database.write() as tx:
            study = studies.get(tx, caller.project, study_id)
            return _sitting_view(
                tx, study, studies.begin_sitting(tx, study, SittingRequest.parse(fields).rater)
            )

    return await run_in_threadpool(begin)


@router.get("/{study_id}/sittings/{sitting_id}")
def get_sitting(gateway: GatewayDep, caller: Rater, study_id: str, sitting_id: str) -> Sitting:
    with gateway.backends.database.read() as tx:
        study = studies.get(tx, caller.project, study_id)
        return _sitting_view(tx, study, studies.get_sitting(tx, study, sitting_id))


@router.get(
    "/{study_id}/sittings/{sitting_id}/cases/{case}/images/{position}.png",
    response_class=Response,
    responses=openapi.reply_as("The image.", "image/png"),
)
def get_case_image(
    gateway: GatewayDep, caller: Rater, study_id: str, sitting_id: str, case: int, position: int
) -> Response:
    """Position 0 is the H&E. The others, from 1, are the stains, all with the same size and headers."""
    with gateway.backends.database.read() as tx:
        sitting = studies.get_sitting(tx, studies.get(tx, caller.project, study_id), sitting_id)
    sources = [None, *studies.order(sitting, case)]
    if not 0 <= position < len(sources):
        raise PolystainError("not_found", f"a case has the positions 0 to {len(sources) - 1}")
    with stored():
        key = studies.prefix(study_id) + studies.image_name(case, sources[position])
        return Response(b"".join(gateway.backends.storage.read(key)), media_type="image/png")


@router.put("/{study_id}/sittings/{sitting_id}/cases/{case}", openapi_extra=openapi.json_body(CaseRatings))
async def rate_case(
    request: Request, gateway: GatewayDep, caller: Rater, study_id: str, sitting_id: str, case: int
) -> Sitting:
    """A case can be rated again until the sitting's last is rated; after that, `sitting_finished`."""
    fields = await json_body(request)

    def rate() -> Sitting:
        with gateway.backends.database.write() as tx:
            study = studies.get(tx, caller.project, study_id)
            sitting = studies.get_sitting(tx, study, sitting_id, lock=True)
            studies.rate(tx, sitting, case, CaseRatings.parse(fields).ratings)
            return _sitting_view(tx, study, sitting)

    return await run_in_threadpool(rate)


def _study_view(
    tx: Transaction, study: StudyRecord, gateway: Gateway, caller: Caller, request: Request
) -> Study:
    link = base_url(gateway, request) + gateway.links.rating_path(study.project, study.id, tx.now)
    return reply(
        Study,
        study,
        cases=len(study.patches),
        images=len(study.sources),
        rating_url=None if caller.actor == links.ACTOR else link,
    )


def _sitting_view(tx: Transaction, study: StudyRecord, sitting: SittingRecord) -> Sitting:
    case = studies.next_case(tx, sitting)
    return reply(
        Sitting, sitting, next_case=case, summary=None if case else studies.summarise(tx, study, [sitting])
    )
