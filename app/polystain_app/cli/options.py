"""The staining options as flags, made from their one definition in `polystain.options`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer

from polystain.options import StainOptions


def with_stain_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a flag for each field. It gets them, checked, as its parameter `options`."""
    flags = []
    for name, field in StainOptions.model_fields.items():
        choices = [each for each in get_args(field.annotation) if isinstance(each, str)]
        default = (
            "" if field.default in (None, False) or field.is_required() else f" [default: {field.default}]"
        )
        option = typer.Option(
            f"--{name.replace('_', '-')}",
            help=f"{field.description}{default}",
            metavar="|".join(choices) or name.rpartition("_")[2].upper(),
            show_default=False,
        )
        flags.append(
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if field.is_required() else None,
                annotation=Annotated[bool | None if field.annotation is bool else str | None, option],
            )
        )

    @functools.wraps(command)
    def wrapped(**given: Any) -> None:
        fields = {flag.name: value for flag in flags if (value := given.pop(flag.name)) is not None}
        command(options=StainOptions.parse(fields), **given)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]
    parameters = [own[0], *flags, *(each.replace(kind=each.KEYWORD_ONLY) for each in own[1:])]
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapped
