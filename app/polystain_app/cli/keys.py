"""`polystain keys`. These commands work on the service's database itself, so they are the operator's."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from polystain_app.cli.console import JsonFlag, print_json
from polystain_models.errors import PolystainError

if TYPE_CHECKING:
    from polystain_service.settings import Settings
    from polystain_service.store.database import Transaction

commands = typer.Typer(help="API keys and their projects.", no_args_is_help=True)

DataOption = Annotated[
    Path | None, typer.Option("--data", help="The service's folder.", show_default="polystain-data")
]
SourcesOption = Annotated[
    str | None,
    typer.Option(help="What the project's source_url may name, separated by commas; replaces the list."),
]


@commands.command()
def create(
    project: Annotated[str, typer.Option(help="Made if it is new.")] = "default",
    source_allow: SourcesOption = None,
    data: DataOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a key. It is shown only now."""
    from polystain_service.accounts import projects

    with _database(data, may_be_new=True) as (tx, settings):
        key_id, key = projects.create_key(tx, project)
        shown = {"id": key_id, "key": key, **_set_up(tx, settings, project, source_allow)}
    _show(shown, as_json)


@commands.command("list")
def list_keys(data: DataOption = None, as_json: JsonFlag = False) -> None:
    """Every key's id and project."""
    from polystain_service.accounts import projects

    with _database(data) as (tx, _):
        keys = [
            {
                "id": k.id,
                "project": k.project,
                "created_at": _iso(k.created_at),
                "revoked_at": _iso(k.revoked_at),
            }
            for k in projects.list_keys(tx)
        ]
    if as_json:
        print_json(keys)
        return
    for key in keys:
        print(
            key["id"],
            key["created_at"],
            "revoked" if key["revoked_at"] else "active ",
            key["project"],
            sep="  ",
        )


@commands.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID")], data: DataOption = None, as_json: JsonFlag = False
) -> None:
    """End a key, from the next request on."""
    from polystain_service.accounts import projects

    with _database(data) as (tx, _):
        projects.revoke_key(tx, key_id)
    _show({"revoked": key_id}, as_json)


@commands.command("project")
def show_project(
    name: str,
    source_allow: SourcesOption = None,
    new_webhook_secret: Annotated[bool, typer.Option("--new-webhook-secret", help="Replace it.")] = False,
    data: DataOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show or change a project's webhook secret and allowed sources."""
    from polystain_service.accounts import projects

    with _database(data) as (tx, settings):
        if new_webhook_secret:
            projects.change(tx, name, webhook_secret=projects.new_webhook_secret())
        shown = _set_up(tx, settings, name, source_allow)
    _show(shown, as_json)


@contextmanager
def _database(data: Path | None, may_be_new: bool = False) -> Iterator[tuple[Transaction, Settings]]:
    from polystain_service.settings import Settings
    from polystain_service.store.database import Database

    settings = Settings.load(data)
    if not (settings.database_url or settings.data_dir.is_dir()):
        if not may_be_new:
            raise PolystainError(
                "not_found", f"no service keeps its data in {settings.data_dir}; give --data"
            )
        print(f"Starting a new data folder, {settings.data_dir}; --data names another.", file=sys.stderr)
    database = Database(settings.database)
    database.migrate()
    with database.write() as tx:
        yield tx, settings


def _set_up(tx: Transaction, settings: Settings, name: str, source_allow: str | None) -> dict[str, Any]:
    from polystain_service.accounts import projects
    from polystain_service.outbound.source_policy import SourcePolicy

    if source_allow is not None:
        SourcePolicy.parse(source_allow, settings)
        projects.change(tx, name, source_allow=source_allow)
    fields = asdict(projects.get(tx, name, settings))
    return {"project": fields.pop("name"), **fields}


def _iso(seconds: float | None) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds") if seconds else None


def _show(fields: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(fields)
        return
    for name, value in fields.items():
        print(f"{name}: {value}")
