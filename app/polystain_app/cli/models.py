"""`polystain models`: list, add, default, retire, import and init."""

import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from polystain_app.cli.console import JsonFlag, print_json
from polystain_app.cli.keys import DataOption
from polystain_models.errors import PolystainError

if TYPE_CHECKING:
    from polystain_models.bundle import Bundle

commands = typer.Typer()
models = typer.Typer(help="List, install, import and create model bundles.", no_args_is_help=True)
commands.add_typer(models, name="models")


@models.command("list")
def list_models(as_json: JsonFlag = False) -> None:
    """Show the shipped bundles, and those in POLYSTAIN_MODELS_DIR."""
    from polystain_models import catalog

    for folder, fault in catalog.unreadable().items():
        print(f"warning: {folder} is skipped: {fault.detail}", file=sys.stderr)
    if as_json:
        print_json([_summary(bundle) for bundle in catalog.offered()])
    else:
        for bundle in catalog.offered():
            print(_line(bundle))


@models.command()
def add(
    folder: Annotated[Path, typer.Argument(help="A bundle's folder.")], as_json: JsonFlag = False
) -> None:
    """Check a bundle and copy it into POLYSTAIN_MODELS_DIR, where the gateway and the workers find it."""
    from polystain_models.install import install

    _show(install(folder), as_json)


@models.command()
def default(
    model: Annotated[
        str | None, typer.Argument(metavar="[NAME@VERSION]", help="Without it, show the default.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Choose the model for jobs that name none. Adding another version doesn't change the choice."""
    from polystain_models import catalog, choices

    bundle = catalog.by_name(model)
    if model:
        choices.note("default", catalog.label(bundle.manifest), bundle.sha256)
    _show(bundle, as_json)


@models.command()
def retire(model: Annotated[str, typer.Argument(metavar="NAME@VERSION")], data: DataOption = None) -> None:
    """Refuse new jobs for a model, wait for those that need it, and move it out of the way. Adding it undoes this."""
    from polystain_models import catalog, choices
    from polystain_service.jobs.search import unfinished_with
    from polystain_service.settings import Settings
    from polystain_service.store.database import Database

    named = {catalog.label(each.manifest).casefold(): each for each in catalog.installed()}
    if not (bundle := named.get(model.casefold())):
        raise PolystainError("unknown_model", f"give one of {', '.join(named)}")
    label, settings = catalog.label(bundle.manifest), Settings.load(data)
    if bundle.sha256 not in choices.retired(choices.changes()):
        if _is_default(bundle):
            raise PolystainError(
                "invalid_field", f"{label} is the default; choose another with `models default` first"
            )
        choices.note("retire", label, bundle.sha256)
    print(f"{label} takes no new jobs.", flush=True)
    if not (settings.database_url or settings.data_dir.is_dir()):
        print(
            f"Its files stay, in case a job needs them: no service keeps its data in {settings.data_dir}; give --data."
        )
        return
    database, told = Database(settings.database), 0
    while True:
        with database.read() as tx:
            if not (waiting := unfinished_with(tx, bundle.sha256)):
                break
        if waiting != told:
            print(f"Unfinished jobs that need it: {(told := waiting)}", flush=True)
        time.sleep(1)
    if bundle.folder.parent == choices.models_dir():
        (shelf := choices.models_dir() / ".retired").mkdir(exist_ok=True)
        print(
            f"No job needs it. It is now in {bundle.folder.rename(tempfile.mkdtemp(prefix=f'{label}-', dir=shelf))}"
        )


@models.command("import")
def import_model(
    checkpoints: Annotated[
        list[Path], typer.Argument(help="A generator's .pth file for each stain, or any one of ComboGAN's.")
    ],
    name: Annotated[str, typer.Option(help="The bundle's name.")],
    stains: Annotated[
        str, typer.Option(help="Comma-separated. For ComboGAN, every domain in order, with HE for the H&E.")
    ],
    kind: Annotated[
        str, typer.Option(help="antibody or histochemical: one for all stains, or one for each.")
    ],
    mpp: Annotated[float, typer.Option(help="µm/px of the images that the network saw, after any resizing.")],
    version: Annotated[str, typer.Option(help="The bundle's version.")] = "1",
    window: Annotated[
        int, typer.Option(help="Side of a window in px; best the size used in training.")
    ] = 512,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write the bundle here, and don't install it.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a bundle from ComboGAN, CycleGAN, pix2pix (ResNet), CUT or ASP checkpoints, and install it."""
    from polystain_models.importers.convert import ImportOptions, import_checkpoints
    from polystain_models.install import install

    options = ImportOptions.parse(
        {
            "name": name,
            "version": version,
            "stains": ["HE" if each.casefold() == "h&e" else each for each in _split(stains)],
            "kinds": _split(kind.lower()),
            "mpp": mpp,
            "window_px": window,
        }
    )
    with tempfile.TemporaryDirectory() as scratch:
        bundle, left_out = import_checkpoints(checkpoints, options, out or Path(scratch) / "bundle")
        for reason in left_out:
            print(
                f"warning: a discriminator is left out, and so is its realism map: {reason}", file=sys.stderr
            )
        _show(bundle if out else install(bundle.folder), as_json)


@models.command()
def init(
    arch: Annotated[str, typer.Option(help="compact, paper or asp.")],
    stains: Annotated[str, typer.Option(help="Comma-separated.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The new bundle's folder.")],
    name: Annotated[str | None, typer.Option(help="The bundle's name; untrained-ARCH if not given.")] = None,
    mpp: Annotated[float, typer.Option(help="The model's µm/px.")] = 1.0,
    as_json: JsonFlag = False,
) -> None:
    """Write a bundle of random weights, for benchmarks. It is marked as untrained."""
    from polystain_models.weights import untrained_bundle

    _show(untrained_bundle(out, name or f"untrained-{arch}", arch.lower(), _split(stains), mpp), as_json)


def _is_default(bundle: Bundle) -> bool:
    from polystain_models import catalog

    try:
        return catalog.by_name(None).sha256 == bundle.sha256
    except PolystainError:
        return False


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def _show(bundle: Bundle, as_json: bool) -> None:
    if as_json:
        print_json(_summary(bundle))
    else:
        print(f"{_line(bundle)}\nin {bundle.folder}")


def _line(bundle: Bundle) -> str:
    from polystain_models.catalog import label

    manifest = bundle.manifest
    stains = ", ".join(f"{stain.name} ({stain.kind})" for stain in manifest.stains)
    state = "  UNTRAINED" * (not manifest.trained) + "  (default)" * _is_default(bundle)
    return f"{label(manifest):<24} {manifest.architecture:<8} {manifest.mpp:>6g} µm/px  {stains}{state}"


def _summary(bundle: Bundle) -> dict[str, Any]:
    manifest = bundle.manifest
    return {
        **manifest.model_dump(include={"name", "version", "architecture", "trained", "mpp"}),
        "stains": [{"name": stain.name, "kind": stain.kind} for stain in manifest.stains],
        "default": _is_default(bundle),
        "sha256": bundle.sha256,
        "folder": bundle.folder,
    }
