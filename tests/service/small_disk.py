"""A real file system of a few megabytes, in a mount namespace of its own, that a test can fill."""

import os
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class SmallDisk:
    folder: Path
    under: list[str]
    """A command run under this one finds the disk at `folder`."""
    inside: Path
    """Where every other process finds it."""

    def fill(self, leaving_bytes=0):
        with suppress(OSError), (self.inside / "filler").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        size = (self.inside / "filler").stat().st_size
        os.truncate(self.inside / "filler", max(0, size - leaving_bytes))

    def free(self):
        (self.inside / "filler").unlink()


@contextmanager
def small_disk(folder, megabytes):
    folder.mkdir(parents=True)
    script = f'mount -t tmpfs -o size={megabytes}m tmpfs "$0" && echo mounted && cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder], **pipes
    ) as holder:
        if not holder.stdout.readline():
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
                "this system allows no user namespaces"
            )
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials", "--wd"]
        yield SmallDisk(folder, enter, Path(f"/proc/{holder.pid}/root{folder}"))
