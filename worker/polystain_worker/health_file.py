"""The file in which a worker says how it is, for `polystain worker --check` and the embedded gateway's /readyz."""

import os
import time

from polystain_models.errors import PolystainError
from polystain_service.room import has_room
from polystain_service.settings import Settings

READY = "ready"
SILENT_SECONDS = 60
_STATE_BYTES = 2048


def write(settings: Settings, state: str) -> None:
    """In place and at one size, which still works on a full disk."""
    descriptor = os.open(settings.health_file, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.pwrite(descriptor, state.encode().ljust(_STATE_BYTES)[:_STATE_BYTES], 0)
    finally:
        os.close(descriptor)


def require_ready(settings: Settings) -> None:
    try:
        fresh = time.time() - settings.health_file.stat().st_mtime < SILENT_SECONDS
        state = settings.health_file.read_text("utf-8", "ignore").strip()
    except OSError:
        fresh = False
    if not fresh:
        cause = (
            ""
            if not settings.scratch.is_dir() or has_room(settings.scratch)
            else ", and its scratch disk is full"
        )
        raise PolystainError(
            "not_ready", f"no worker here has reached the database in {SILENT_SECONDS} s{cause}"
        )
    if state != READY:
        raise PolystainError("not_ready", state)
