"""Whether this worker can work. One that can't says why, and takes no task until it can."""

import logging
import os
import threading
from contextlib import suppress
from pathlib import Path

from polystain_models import catalog
from polystain_models.bundle import Bundle, read_part
from polystain_models.errors import MachineFault, Outage, PolystainError
from polystain_service.jobs import workers
from polystain_service.room import has_room
from polystain_service.store.backends import Backends
from polystain_worker import health_file

log = logging.getLogger(__name__)

EVERY_SECONDS = 2.0


class Health:
    def __init__(self, backends: Backends, name: str, scratch: Path) -> None:
        self._backends, self._name, self._scratch = backends, name, scratch
        self.fault: PolystainError | None = MachineFault("not_ready", "the worker is starting")
        """What keeps it from all work."""
        self.bundles: dict[str, Bundle] = {}
        """Those that are whole, by their hashes."""
        self.storage_in_doubt = True
        self._device_fault: PolystainError | None = self.fault
        self._verified: set[tuple[object, ...]] = set()
        self._state = ""
        self._lock = threading.Lock()

    def try_device(self) -> bool:
        """By a real pass through a network."""
        try:
            from polystain.inference.networks import try_device

            log.info("the networks run on %s", try_device(self._backends.settings.device))
            self._device_fault = None
        except (MachineFault, RuntimeError) as error:
            cause = error.detail if isinstance(error, MachineFault) else str(error).splitlines()[0]
            self._device_fault = MachineFault("not_ready", f"the worker's device can't be used: {cause}")
        self.examine()
        return self._device_fault is None

    def examine(self) -> None:
        """Look at everything again, and tell the log, the database and `require_ready`."""
        with self._lock:
            damage = self.find_bundles()
            self.fault = self._device_fault or self._disk_fault() or self._storage_fault()
            state = "; ".join([self.fault.detail, *damage] if self.fault else damage) or health_file.READY
            if state != self._state and state != "the worker is starting":
                log.log(
                    logging.INFO if state == health_file.READY else logging.ERROR,
                    "worker %s",
                    state if state == health_file.READY else f"not ready: {state}",
                )
            self._state = state
            with suppress(Outage, OSError):
                with self._backends.database.write() as tx:
                    workers.report(tx, self._name, self.bundles, self.fault)
                health_file.write(self._backends.settings, state)

    def find_bundles(self) -> list[str]:
        """Returns what is wrong with those that are left out."""
        found = {bundle.sha256: (bundle, self._damage(bundle)) for bundle in catalog.installed()}
        self.bundles = {sha256: bundle for sha256, (bundle, damage) in found.items() if not damage}
        unreadable = [fault.detail for fault in catalog.unreadable().values()]
        return [*unreadable, *(damage for _, damage in found.values() if damage)]

    def _damage(self, bundle: Bundle) -> str | None:
        """A file is hashed again only when it has changed."""
        for part in bundle.manifest.parts():
            key: tuple[object, ...] = (bundle.folder, part.file, part.sha256)
            with suppress(OSError):
                status = (bundle.folder / part.file).stat()
                key += status.st_size, status.st_ctime_ns
            if key not in self._verified:
                try:
                    read_part(bundle.folder, part)
                except MachineFault as fault:
                    return f"model {catalog.label(bundle.manifest)}: {fault.detail}"
                self._verified.add(key)
        return None

    def _disk_fault(self) -> MachineFault | None:
        if os.access(self._scratch, os.W_OK) and has_room(self._scratch):
            return None
        return MachineFault(workers.DISK_FULL, "the worker's scratch disk is full, or can't be written")

    def _storage_fault(self) -> Outage | None:
        try:
            if self.storage_in_doubt:
                self._backends.storage.check()
                self.storage_in_doubt = False
        except Outage as error:
            return error
        return None
