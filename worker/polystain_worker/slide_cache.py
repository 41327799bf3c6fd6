"""The slides that a worker has downloaded and opened, so that a slide's many parts cost one download."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select

from polystain.slides.open import open_slide
from polystain_service.settings import GIB
from polystain_service.slides import slides
from polystain_service.store import tables
from polystain_service.store.backends import Backends
from polystain_service.store.records import JobRecord
from polystain_service.store.storage import Pulse

if TYPE_CHECKING:
    from polystain.slides.slide import Slide

MOST_SLIDES = 4
IDLE_SECONDS = 600


@dataclass
class _Entry:
    size_bytes: int
    path: Path
    used: float = 0.0
    opened_as: tuple[float | None, int | None] = (None, None)
    """The µm/px and the scene."""
    slide: "Slide | None" = None
    handles: ExitStack = field(default_factory=ExitStack)


class SlideCache:
    def __init__(self, backends: Backends, folder: Path) -> None:
        self._backends = backends
        self._folder = folder
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()
        self._in_use: list[str] = []

    @contextmanager
    def open(self, job: JobRecord, pulse: Pulse) -> Iterator["Slide"]:
        """The job's slide, read at the job's µm/px. Once it is open, that job's parts may share it."""
        assert job.slide_id
        with self._lock:
            self._in_use.append(job.slide_id)
        try:
            entry = self._entries.get(job.slide_id) or self._download(job, pulse)
            entry.used = time.monotonic()
            wanted = job.options["mpp"], job.options.get("scene")
            if entry.slide is None or entry.opened_as != wanted:
                entry.handles.close()
                entry.slide, entry.opened_as = None, wanted
                entry.slide = entry.handles.enter_context(open_slide(entry.path, *wanted))
            yield entry.slide
        finally:
            self._in_use.remove(job.slide_id)

    def tidy(self) -> None:
        """Drop the slides that lie unused, and those that were deleted: no copy may outlive its original."""
        held = list(self._entries)
        with self._backends.database.read() as tx:
            stored = {
                row.id for row in tx.all(select(tables.slides.c.id).where(tables.slides.c.id.in_(held)))
            }
        with self._lock:
            for slide_id in held:
                entry = self._entries.get(slide_id)
                stale = entry and (slide_id not in stored or time.monotonic() - entry.used > IDLE_SECONDS)
                if stale and slide_id not in self._in_use:
                    self._drop(slide_id)

    def _download(self, job: JobRecord, pulse: Pulse) -> _Entry:
        with self._backends.database.read() as tx:
            row = slides.get(tx, job.project, job.slide_id or "")
        room_bytes = self._backends.settings.slide_cache_gib * GIB - row.bytes
        with self._lock:
            for oldest in sorted(self._entries, key=lambda each: self._entries[each].used):
                held_bytes = sum(entry.size_bytes for entry in self._entries.values())
                if held_bytes > room_bytes or len(self._entries) >= MOST_SLIDES:
                    self._drop(oldest)
        copy = self._folder / row.id
        try:
            path = self._backends.storage.fetch(slides.key(row.id), copy, row.sha256, pulse)
        except BaseException:
            copy.unlink(missing_ok=True)
            raise
        self._entries[row.id] = _Entry(row.bytes, path)
        return self._entries[row.id]

    def _drop(self, slide_id: str) -> None:
        self._entries.pop(slide_id).handles.close()
        (self._folder / slide_id).unlink(missing_ok=True)
