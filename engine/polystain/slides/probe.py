"""Checking an uploaded slide where it can do no harm: in a process with limits on time and memory.

Starting Python and the slide libraries takes half a second, so helpers (probe_helper.py) are kept, and each
forks a fresh child for every slide. This module loads none of those libraries.
"""

import atexit
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from polystain.slides.info import SlideInfo
from polystain_models.errors import MachineFault, PolystainError
from polystain_models.schema import Record

MAX_HELPERS = 4
MEMORY_BYTES = 2 << 30
BASE_SECONDS = 30.0
SECONDS_PER_BYTE = 1 / 20e6
"""A ZIP is unpacked, and an image without tiles is decoded to its end."""


class Question(Record):
    path: Path
    mpp: float | None
    scratch: Path
    seconds: float
    memory_bytes: int


class Answer(Record):
    info: SlideInfo | None = None
    code: str = ""
    detail: str = ""
    machine_fault: bool = False


class _Helper:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "polystain.slides.probe_helper"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # the libraries' warnings quote header text
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "VIPS_CONCURRENCY": "1"},
            start_new_session=True,  # it ends when its input does, not at the terminal's Ctrl-C
        )
        atexit.register(self.close)

    def ask(self, question: Question) -> Answer:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(question.model_dump_json().encode() + b"\n")
            self.process.stdin.flush()
        if not (line := self.process.stdout.readline()):
            raise MachineFault("not_ready", "the process that checks slides has stopped; try again")
        return Answer.model_validate_json(line)

    def close(self) -> None:
        atexit.unregister(self.close)
        self.process.kill()
        self.process.communicate()


_idle: list[_Helper] = []
_turns = threading.BoundedSemaphore(MAX_HELPERS)


def warm_up() -> None:
    """Start a helper ahead of the first slide. Returns at once."""
    if not _idle:
        _idle.append(_Helper())


def probe(path: Path, mpp: float | None = None, suffix: str = "") -> SlideInfo:
    """What the slide's first scene is, or a refusal. µm/px may be missing or out of range: see `SlideInfo.require_mpp`.

    `suffix` is the extension that the file had, if known: content alone cannot tell a lone .mrxs from a JPEG.
    """
    seconds = BASE_SECONDS + path.stat().st_size * SECONDS_PER_BYTE
    # The folder is made here so that it is removed even if the child is killed.
    with _turns, TemporaryDirectory(prefix="polystain-") as scratch:
        if suffix.lower() == ".mrxs":
            path, original = Path(scratch, "slide.mrxs"), path
            path.symlink_to(original.absolute())
        fields = {"path": path.absolute(), "mpp": mpp, "scratch": scratch}
        question = Question.parse(fields | {"seconds": seconds, "memory_bytes": MEMORY_BYTES})
        helper = _take_helper()
        try:
            answer = helper.ask(question)
        except BaseException:
            helper.close()
            raise
        _idle.append(helper)
    if answer.info is None:
        raise (MachineFault if answer.machine_fault else PolystainError)(answer.code, answer.detail)
    return answer.info


def _take_helper() -> _Helper:
    with suppress(IndexError):
        while (helper := _idle.pop()).process.poll() is not None:
            helper.close()
        return helper
    return _Helper()
