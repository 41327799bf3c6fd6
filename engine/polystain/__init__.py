"""Virtual stains of H&E slides. Names are exported lazily, so importing the package does not load torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from polystain_models.errors import PolystainError

if TYPE_CHECKING:
    from polystain.report import Report
    from polystain.stainer import Stainer

__all__ = ["PolystainError", "Report", "Stainer"]

_HOMES = {"Report": "polystain.report", "Stainer": "polystain.stainer"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
