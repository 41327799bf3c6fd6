"""Adds the browser's pages and API to the gateway."""

from fastapi import FastAPI

from polystain_app.browser import feedback_routes, layer_routes, page_routes, study_routes


def include_browser(app: FastAPI) -> None:
    app.add_route("/static/{name:path}", page_routes.Assets().serve, ["GET"], include_in_schema=False)
    for module in (layer_routes, feedback_routes, study_routes, page_routes):
        app.include_router(module.router)
