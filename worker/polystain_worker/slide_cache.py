"""The slides that a worker has downloaded and opened, so that a slide's many parts cost one download."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select

from polystain.slides.open import open_slide
from polystain_service.room import has_room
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
    size_bytes: int = 0
    path: Path | None = None
    used: float = 0.0
    users: int = 0
    opened: dict[tuple[float | None, int | None], Slide] = field(default_factory=dict)
    """By µm/px and scene."""
    opening: threading.Lock = field(default_factory=threading.Lock)

    def close(self) -> None:
        while self.opened:
            self.opened.popitem()[1].close()


class SlideCache:
    def __init__(self, backends: Backends, folder: Path) -> None:
        self._backends = backends
        self._folder = folder
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()

    @contextmanager
    def open(self, job: JobRecord, pulse: Pulse) -> Iterator[Slide]:
        """The job's slide, at the job's µm/px and scene. Tasks that run side by side share it."""
        assert job.slide_id
        with self._lock:
            entry = self._entries.setdefault(job.slide_id, _Entry())
            entry.users += 1
        try:
            while not entry.opening.acquire(timeout=1):  # another task is downloading it
                pulse()
            try:
                wanted = job.options["mpp"], job.options.get("scene")
                entry.path = entry.path or self._download(job.project, job.slide_id, entry, pulse)
                if wanted not in entry.opened:
                    if entry.users == 1:
                        entry.close()
                    entry.opened[wanted] = open_slide(entry.path, *wanted)
                slide = entry.opened[wanted]
            finally:
                entry.opening.release()
            yield slide
        finally:
            with self._lock:
                entry.users, entry.used = entry.users - 1, time.monotonic()

    def tidy(self) -> None:
        """Drop the slides that lie unused, and those that were deleted: no copy may outlive its original."""
        held, stored = list(self._entries), set()
        if held and has_room(self._folder):
            with self._backends.database.read() as tx:
                stored = {
                    row.id for row in tx.all(select(tables.slides.c.id).where(tables.slides.c.id.in_(held)))
                }
        with self._lock:
            for slide_id, entry in list(self._entries.items()):
                if slide_id in held and (
                    slide_id not in stored or time.monotonic() - entry.used > IDLE_SECONDS
                ):
                    self._drop_if_unused(slide_id)

    def _download(self, project: str, slide_id: str, entry: _Entry, pulse: Pulse) -> Path:
        with self._backends.database.read() as tx:
            row = slides.get(tx, project, slide_id)
        entry.size_bytes = row.bytes
        with self._lock:
            for oldest in sorted(self._entries, key=lambda each: self._entries[each].used):
                over = (
                    sum(each.size_bytes for each in self._entries.values())
                    > self._backends.settings.slide_cache_gib * GIB
                )
                if over or len(self._entries) > MOST_SLIDES or not has_room(self._folder, 2 * row.bytes):
                    self._drop_if_unused(oldest)
        copy = self._folder / slide_id
        try:
            return self._backends.storage.fetch(slides.key(slide_id), copy, row.sha256, pulse)
        except BaseException:
            copy.unlink(missing_ok=True)
            raise

    def _drop_if_unused(self, slide_id: str) -> None:
        if not self._entries[slide_id].users:
            self._entries.pop(slide_id).close()
            (self._folder / slide_id).unlink(missing_ok=True)
