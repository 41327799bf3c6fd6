"""From a request to a queued job. Everything that can be refused at once is, and a refusal leaves nothing."""

from dataclasses import dataclass

from polystain.outputs.pyramid import check_format
from polystain.slides.info import SlideInfo
from polystain_app.gateway.bodies import Form
from polystain_models import catalog
from polystain_models.errors import PolystainError
from polystain_service.accounts import projects
from polystain_service.accounts.projects import Caller
from polystain_service.jobs import jobs
from polystain_service.jobs.request import JobRequest
from polystain_service.outbound import addresses
from polystain_service.outbound.source_policy import SourcePolicy
from polystain_service.slides import slides
from polystain_service.store.backends import Backends
from polystain_service.store.records import JobRecord


@dataclass(frozen=True)
class Admitted:
    job: JobRecord
    repeated: bool


def check_room(backends: Backends, caller: Caller, idempotency_sha256: str | None) -> None:
    """Before the body is read, so that gigabytes are not sent only to be turned away."""
    with backends.database.read() as tx:
        if not jobs.with_idempotency_key(tx, caller.project, idempotency_sha256):
            jobs.check_room(tx, caller.project, backends.settings)


def admit(
    backends: Backends, caller: Caller, request: JobRequest, form: Form | None, idempotency_sha256: str | None
) -> Admitted:
    """`form` is given if the slide came with the request."""
    if sum(each is not None for each in (form, request.slide_id, request.source_url)) != 1:
        raise PolystainError("invalid_field", "give exactly one of file, slide_id and source_url")
    if request.sha256 and not form:
        raise PolystainError("invalid_field", "sha256: it checks the form's file, and there is none")
    sha256 = form.file.finish(request.sha256) if form else ""
    fingerprint = request.fingerprint(sha256)
    with backends.database.read() as tx:
        if earlier := jobs.repeated(tx, caller, idempotency_sha256, fingerprint):
            return Admitted(earlier, repeated=True)

    bundle = catalog.by_name(request.model)
    bundle.manifest.select(request.stains)
    check_format(request.format)
    _check_urls(backends, caller, request)
    order = jobs.Order(caller, request, bundle, fingerprint, idempotency_sha256)
    if form is None:
        return _queue(backends, order, request.slide_id)
    file = slides.SlideFile.probed(form.file.path, sha256, form.suffix)
    request.check_work(file.info, bundle.manifest, backends.settings.max_job_gigapixels)
    with slides.storing(backends, file) as slide_id:
        return _queue(backends, order, slide_id, file)


def _queue(
    backends: Backends, order: jobs.Order, slide_id: str | None, new: slides.SlideFile | None = None
) -> Admitted:
    with backends.database.write() as tx:
        projects.lock(tx, order.caller.project)
        if earlier := jobs.repeated(tx, order.caller, order.idempotency_sha256, order.fingerprint):
            return Admitted(earlier, repeated=True)
        # It may have been retired while the slide was stored.
        catalog.by_name(catalog.label(order.bundle.manifest))
        if slide_id is not None and new:
            slides.add(tx, order.caller, slide_id, new, False, backends.settings)
        elif slide_id is not None:
            info = SlideInfo.parse(slides.get(tx, order.caller.project, slide_id).info)
            order.request.check_work(info, order.bundle.manifest, backends.settings.max_job_gigapixels)
        return Admitted(jobs.accept(tx, order, slide_id, backends.settings), repeated=False)


def _check_urls(backends: Backends, caller: Caller, request: JobRequest) -> None:
    settings = backends.settings
    if request.webhook_url:
        try:
            addresses.check(
                request.webhook_url, addresses.webhook_rules(settings), addresses.own_servers(settings)
            )
        except PolystainError as error:
            raise PolystainError(
                error.code, f"webhook_url: {error.detail} (POLYSTAIN_WEBHOOK_ALLOW)"
            ) from None
    if request.source_url:
        with backends.database.read() as tx:
            listed = projects.get(tx, caller.project, settings).source_allow
        SourcePolicy.parse(listed, settings).check(request.source_url)
