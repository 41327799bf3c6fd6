"""`polystain rating`. Like `keys`, it works on the service's database and storage themselves."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from polystain_app.cli.console import JsonFlag, print_json, progress_bar
from polystain_app.cli.keys import DataOption
from polystain_models.errors import PolystainError

if TYPE_CHECKING:
    from polystain_models.bundle import Bundle
    from polystain_service.reviews.blinding import Staining

commands = typer.Typer()
rating = typer.Typer(help="Blinded rating of real against virtual stains.", no_args_is_help=True)
commands.add_typer(rating, name="rating")

MOST_MODELS = 8


@rating.command()
def create(
    dataset: Annotated[Path, typer.Argument(help="What `prepare` wrote, or a folder with valA and valB.")],
    models: Annotated[
        list[str], typer.Option("--model", help="A bundle's name or folder. Repeat it to compare several.")
    ],
    stain: Annotated[str | None, typer.Option(help="Needed if the dataset has several.")] = None,
    cases: Annotated[int, typer.Option(min=1, max=1000, help="Held-out pairs to draw.")] = 20,
    seed: Annotated[int, typer.Option(help="Of that draw.")] = 0,
    mpp: Annotated[float | None, typer.Option(help="The patches' µm/px, if the dataset has none.")] = None,
    name: Annotated[str | None, typer.Option(help="Raters see it.")] = None,
    project: Annotated[str, typer.Option(help="Whose keys see the results.")] = "default",
    url: Annotated[
        str | None, typer.Option(help="The service's. By default, where it last listened.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda")] = "auto",
    data: DataOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Stain held-out pairs, store them as a study, and print the link for its raters."""
    from polystain_service.accounts import projects
    from polystain_service.accounts.links import Links
    from polystain_service.reviews import blinding, studies
    from polystain_service.settings import Settings
    from polystain_service.store.backends import Backends

    settings = Settings.load(data)
    if not (settings.database_url or settings.data_dir.is_dir()):
        raise PolystainError("not_found", f"no service keeps its data in {settings.data_dir}; give --data")
    patches = blinding.choose_patches(dataset, stain)
    mpp = mpp or patches.notes.mpp
    if mpp is None:
        raise PolystainError("mpp_missing", "the dataset states no µm/px; give it with --mpp")
    bundles = _bundles(models)
    stain, *_ = [each.manifest.select([stain or patches.name])[0].name for each in bundles.values()]
    backends = Backends.open(settings)
    backends.prepare()
    with backends.database.write() as tx:
        projects.get(tx, project, settings)
        url = settings.public_url or url or projects.address(tx)
        if url is None:
            raise PolystainError(
                "invalid_field", "url: start the service first, or give its address with --url"
            )
        links, now = Links(projects.service_secret(tx, "links"), settings.viewer_link_days * 86400), tx.now

    stainings = [_staining(bundle, stain, mpp, device) for bundle in bundles.values()]
    with tempfile.TemporaryDirectory() as folder, progress_bar() as progress:
        drawn, same_section = blinding.write_cases(
            patches, stainings, cases, seed, Path(folder), lambda share: progress("staining", share)
        )
        design = studies.Design(
            name=name or f"{stain} rating",
            stain=stain,
            sources=(studies.REAL, *bundles),
            patches=tuple(drawn),
            side_by_side=same_section,
        )
        study = studies.create(backends, projects.Caller(project, "operator"), design, Path(folder))
    link = url.rstrip("/") + links.rating_path(project, study.id, now)
    if as_json:
        print_json(
            {
                "id": study.id,
                "cases": studies.case_count(study),
                "side_by_side": same_section,
                "sources": design.sources,
                "rating_url": link,
            }
        )
    else:
        print(f"{design.name}: {len(drawn)} patches of {', '.join(design.sources)}")
        if not same_section:
            print("The real stain doesn't match the H&E cell for cell, so raters see one picture at a time.")
        print(f"Raters open {link}")


def _bundles(models: list[str]) -> dict[str, Bundle]:
    """By their names in the summary. Two runs of one recipe share a name and a version, so the hash tells."""
    from polystain_models import catalog

    bundles = {bundle.sha256: bundle for bundle in map(catalog.find, models)}
    if len(bundles) > MOST_MODELS:
        raise PolystainError("invalid_field", f"model: a study compares at most {MOST_MODELS}")
    return {f"{b.manifest.name}@{b.manifest.version} ({sha256[:8]})": b for sha256, b in bundles.items()}


def _staining(bundle: Bundle, stain: str, mpp: float, device: str) -> Staining:
    from polystain import Stainer

    stainer = Stainer(bundle.folder, device)
    # Leaving out what a model would withhold would flatter it.
    return lambda he: stainer.stain_array(he, [stain], mpp=mpp, qc="warn")[stain]
