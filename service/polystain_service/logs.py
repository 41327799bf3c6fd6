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

USUAL_LINES, TROUBLE_LINES = (200, 5000), (0.2, 30)
"""A second, and at once."""

_context: ContextVar[dict[str, Any]] = ContextVar("log_context")


def start() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    handler.addFilter(_Throttle())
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


class _Throttle(logging.Filter):
    """Bounds the lines from each place in the code, so that no client or outage can fill a disk with them."""

    def __init__(self) -> None:
        super().__init__()
        self._places: dict[tuple[str, int], tuple[float, float, int]] = {}
        """When each last wrote, how many lines it may still write, and how many were dropped."""

    def filter(self, record: logging.LogRecord) -> bool:
        per_second, burst = TROUBLE_LINES if record.levelno >= logging.WARNING else USUAL_LINES
        place = record.pathname, record.lineno
        last, allowed, dropped = self._places.get(place, (record.created, burst, 0))
        allowed = min(burst, allowed + (record.created - last) * per_second)
        written, record.dropped = allowed >= 1, dropped
        self._places[place] = record.created, allowed - written, 0 if written else dropped + 1
        return written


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
        if dropped := getattr(record, "dropped", 0):
            line["like_this_dropped"] = dropped
        if record.exc_info and (error := record.exc_info[1]):
            quotable = isinstance(error, PolystainError | ImportError)
            words = error if quotable else error.strerror if isinstance(error, OSError) else None
            line["error"] = f"{type(error).__qualname__}: {words}" if words else type(error).__qualname__
            frames = traceback.extract_tb(error.__traceback__)
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line)
