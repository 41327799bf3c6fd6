"""The application: its routes, and what runs beside them for as long as it is up."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from polystain.slides import probe
from polystain_app.browser import page_routes
from polystain_app.gateway import (
    feedback_routes,
    file_routes,
    introduction,
    job_routes,
    layer_routes,
    openapi,
    problems,
    service_routes,
    slide_routes,
    study_routes,
)
from polystain_app.gateway.deps import Gateway
from polystain_app.gateway.metrics import Metrics
from polystain_app.gateway.middleware import Envelope
from polystain_app.gateway.spool import Spool
from polystain_service.accounts import projects
from polystain_service.accounts.links import Links
from polystain_service.jobs.housekeeping import Housekeeper
from polystain_service.outbound import delivery
from polystain_service.reviews import studies
from polystain_service.store.backends import Backends


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        openapi.complete(document)
        return document


def create_app(
    backends: Backends,
    wake_workers: Callable[[int], None],
    checks: dict[str, Callable[[], None]],
    stopping: threading.Event,
) -> FastAPI:
    """`checks` are for readiness, besides the database and the storage."""
    housekeeper = Housekeeper(backends, wake_workers, partial(studies.expire_pictures, backends))

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        probe.warm_up()
        webhooks = asyncio.create_task(delivery.deliver_forever(backends))
        with housekeeper.running():
            yield
        webhooks.cancel()

    app = _Application(
        title="Polystain",
        version=version("polystain"),
        summary="Virtual stains of H&E slides. Every result is synthetic and is not for diagnosis.",
        description=introduction.TEXT,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    with backends.database.write() as tx:
        secret = projects.service_secret(tx, "links")
    app.state.metrics = Metrics(backends.database)
    app.state.gateway = Gateway(
        backends,
        Links(secret, backends.settings.viewer_link_days * 86400),
        Spool(backends.settings),
        housekeeper.announce_work,
        {"database": backends.database.check, "storage": backends.storage.check, **checks},
        stopping,
    )
    problems.install(app)
    app.add_middleware(Envelope, metrics=app.state.metrics)
    for module in (
        job_routes,
        file_routes,
        slide_routes,
        service_routes,
        layer_routes,
        feedback_routes,
        study_routes,
    ):
        app.include_router(module.router)
    page_routes.include_pages(app)
    return app
