"""Blinded rating. A study's link lets its holder rate; only a key sees what others have rated."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from polystain.tables import Cell
from polystain_app.gateway import openapi
from polystain_app.gateway.deps import Bearer, Gateway, GatewayDep, KeyHolder, json_body, key_or_link_holder
from polystain_app.gateway.results import deleted, stored
from polystain_app.gateway.spreadsheet import CsvResponse, csv_response
from polystain_app.gateway.views import base_url, reply
from polystain_app.replies import Page, Time
from polystain_models.errors import PolystainError
from polystain_models.schema import Record, Written
from polystain_service.accounts import links
from polystain_service.accounts.projects import Caller
from polystain_service.reviews import sittings, studies
from polystain_service.reviews.notes import PersonName
from polystain_service.reviews.sittings import Rating, SourceSummary
from polystain_service.store.database import Transaction
from polystain_service.store.records import SittingRecord, StudyRecord

router = APIRouter(prefix="/v1/studies", tags=["blinded rating"])


def _rater(gateway: GatewayDep, bearer: Bearer, study_id: str) -> Caller:
    return key_or_link_holder(gateway, bearer, None, study_id)


Rater = Annotated[Caller, Depends(_rater)]


class Study(Written):
    id: str
    """Sorts by time of creation."""
    name: str
    """Raters see it."""
    stain: str
    """The one that is rated."""
    cases: int
    """How many each rater gets."""
    images: int
    """Stained images in a case."""
    side_by_side: bool
    """Whether a case has the H&E, the real stain and each model's. Otherwise it is one stain, without the H&E."""
    rating_url: str | None
    """For raters. Null when asked for with such a link."""
    created_at: Time
    """When it was made."""


class StudySummary(Written):
    raters: list[str]
    """One for each finished sitting."""
    sources: list[SourceSummary]
    """The real stain first."""


class SittingRequest(Record):
    rater: Annotated[PersonName, Field(min_length=1)]


class Sitting(Written):
    id: str
    """Names it in the routes for its cases."""
    rater: str
    """As first given."""
    rated_cases: int
    """How many are done."""
    next_case: int | None
    """The first that is not rated yet."""
    summary: list[SourceSummary] | None
    """Of this sitting, once all its cases are rated."""
    created_at: Time
    """When it was begun."""


class CaseRatings(Record):
    ratings: tuple[Rating, ...]
    """In the order of the images' positions."""


class NewRatings(CaseRatings):
    replaces: tuple[Rating, ...] | None = None
    """The case's ratings as you last saw them. If it has others now, the reply is `already_rated`."""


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


@router.delete("/{study_id}", **openapi.DELETED)
def delete_study(gateway: GatewayDep, caller: KeyHolder, study_id: str) -> Response:
    """With its images and ratings."""
    with gateway.backends.database.write() as tx:
        studies.remove(tx, caller, study_id)
    return deleted(gateway.backends, [studies.prefix(study_id)])


@router.get("/{study_id}/summary")
def summarise_study(gateway: GatewayDep, caller: KeyHolder, study_id: str) -> StudySummary:
    """Of finished sittings only, so that it tells nothing about one in progress."""
    with gateway.backends.database.read() as tx:
        study = studies.get(tx, caller.project, study_id)
        finished = sittings.finished(tx, study)
        sources = sittings.summarise(tx, study, finished)
    return StudySummary(raters=[sitting.rater for sitting in finished], sources=sources)


@router.get("/{study_id}/ratings.csv", response_class=CsvResponse)
def export_ratings(gateway: GatewayDep, caller: KeyHolder, study_id: str) -> CsvResponse:
    """One row for each image of each finished sitting."""
    with gateway.backends.database.read() as tx:
        study = studies.get(tx, caller.project, study_id)
        rows: list[list[Cell]] = []
        for sitting in sittings.finished(tx, study):
            for number, ((patch, sources), ratings) in enumerate(
                zip(sittings.cases(sitting), sittings.given(tx, sitting), strict=True), 1
            ):
                case: list[Cell] = [sitting.id, sitting.rater, study.stain, number, study.patches[patch - 1]]
                rows += [
                    [*case, study.sources[source], sources.index(source) + 1, rating.score, rating.comment]
                    for source, rating in sorted(zip(sources, ratings, strict=True), key=lambda each: each[0])
                ]
    headings = ["sitting_id", "rater", "stain", "case", "patch", "source", "position", "score", "comment"]
    return csv_response(f"ratings-{study.id}.csv", headings, rows)


@router.get("/{study_id}/sittings")
def list_sittings(gateway: GatewayDep, caller: KeyHolder, study_id: str) -> Page[Sitting]:
    """Oldest first, finished or not."""
    with gateway.backends.database.read() as tx:
        study = studies.get(tx, caller.project, study_id)
        return Page(data=[_sitting_view(tx, study, each) for each in sittings.of_study(tx, study)])


@router.post("/{study_id}/sittings", status_code=201, openapi_extra=openapi.json_body(SittingRequest))
async def begin_sitting(request: Request, gateway: GatewayDep, caller: Rater, study_id: str) -> Sitting:
    """One rater's pass through the cases, in a new random order. A name that has a sitting gets that one."""
    fields = await json_body(request)

    def begin() -> Sitting:
        with gateway.backends.database.write() as tx:
            study = studies.get(tx, caller.project, study_id)
            return _sitting_view(tx, study, sittings.begin(tx, study, SittingRequest.parse(fields).rater))

    return await run_in_threadpool(begin)


@router.get("/{study_id}/sittings/{sitting_id}")
def get_sitting(gateway: GatewayDep, caller: Rater, study_id: str, sitting_id: str) -> Sitting:
    with gateway.backends.database.read() as tx:
        study = studies.get(tx, caller.project, study_id)
        return _sitting_view(tx, study, sittings.get(tx, study, sitting_id))


@router.delete("/{study_id}/sittings/{sitting_id}", status_code=204)
def delete_sitting(gateway: GatewayDep, caller: KeyHolder, study_id: str, sitting_id: str) -> None:
    """With its ratings."""
    with gateway.backends.database.write() as tx:
        sittings.remove(tx, caller, studies.get(tx, caller.project, study_id), sitting_id)


@router.get("/{study_id}/sittings/{sitting_id}/cases/{case}")
def get_case(gateway: GatewayDep, caller: Rater, study_id: str, sitting_id: str, case: int) -> CaseRatings:
    """Its ratings so far."""
    with gateway.backends.database.read() as tx:
        sitting = sittings.get(tx, studies.get(tx, caller.project, study_id), sitting_id)
        sittings.case(sitting, case)
        return CaseRatings(ratings=tuple(sittings.given(tx, sitting)[case - 1]))


@router.get(
    "/{study_id}/sittings/{sitting_id}/cases/{case}/images/{position}.png",
    response_class=Response,
    responses=openapi.reply_as("The image.", "image/png"),
)
def get_case_image(
    gateway: GatewayDep, caller: Rater, study_id: str, sitting_id: str, case: int, position: int
) -> Response:
    """The stains count from 1, and all have the same size and headers. Side by side, position 0 is the H&E."""
    with gateway.backends.database.write() as tx:
        study = studies.get(tx, caller.project, study_id)
        patch, sources = sittings.case(sittings.get(tx, study, sitting_id), case)
        studies.use(tx, study)
    first = 0 if study.side_by_side else 1
    if not first <= position <= len(sources):
        raise PolystainError("not_found", f"a case has the positions {first} to {len(sources)}")
    with stored():
        key = studies.prefix(study_id) + studies.image_name(patch, [None, *sources][position])
        return Response(b"".join(gateway.backends.storage.read(key)), media_type="image/png")


@router.put("/{study_id}/sittings/{sitting_id}/cases/{case}", openapi_extra=openapi.json_body(NewRatings))
async def rate_case(
    request: Request, gateway: GatewayDep, caller: Rater, study_id: str, sitting_id: str, case: int
) -> Sitting:
    """A case can be rated again until the sitting's last is rated; after that, `sitting_finished`."""
    fields = await json_body(request)

    def rate() -> Sitting:
        with gateway.backends.database.write() as tx:
            study, new = studies.get(tx, caller.project, study_id), NewRatings.parse(fields)
            return _sitting_view(
                tx, study, sittings.rate(tx, study, sitting_id, case, new.ratings, new.replaces)
            )

    return await run_in_threadpool(rate)


def _study_view(
    tx: Transaction, study: StudyRecord, gateway: Gateway, caller: Caller, request: Request
) -> Study:
    link = base_url(gateway, request) + gateway.links.rating_path(study.project, study.id, tx.now)
    return reply(
        Study,
        study,
        cases=studies.case_count(study),
        images=len(study.sources) if study.side_by_side else 1,
        rating_url=None if caller.actor == links.ACTOR else link,
    )


def _sitting_view(tx: Transaction, study: StudyRecord, sitting: SittingRecord) -> Sitting:
    rated = list(map(bool, sittings.given(tx, sitting)))
    return reply(
        Sitting,
        sitting,
        rated_cases=sum(rated),
        next_case=None if all(rated) else rated.index(False) + 1,
        summary=sittings.summarise(tx, study, [sitting]) if all(rated) else None,
    )
