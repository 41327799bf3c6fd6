"""One JSON object per line on stderr. Text that could quote a slide's name or header is left out."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from polystain_models.errors import PolystainError

# Slide readers quote headers, and HTTP clients quote URLs, so only these loggers' words are written.
_QUOTABLE = ("polystain", "uvicorn", "celery", "kombu", "alembic")

_context: ContextVar[dict[str, Any]] = ContextVar("log_context")


def start() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("polystain_app", "polystain_worker", "polystain_service"):
        logging.getLogger(name).setLevel(logging.INFO)


@contextmanager
def context(**fields: Any) -> Iterator[None]:
    """Adds `fields`, and those that `note` is given meanwhile, to every line written inside."""
    token = _context.set({**_context.get({}), **fields})
    try:
        yield
    finally:
        _context.reset(token)


def note(**fields: Any) -> None:
    _context.get({}).update(fields)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage()
            if record.name.startswith(_QUOTABLE)
            else f"text withheld ({record.filename}:{record.lineno})",
            **_context.get({}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            quotable = isinstance(error, PolystainError | ImportError)
            line["error"] = f"{type(error).__qualname__}: {error}" if quotable else type(error).__qualname__
            frames = traceback.extract_tb(error.__traceback__)
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line)
