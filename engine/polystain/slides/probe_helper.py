"""The process behind probe.py: a line of JSON in, a forked child that opens the slide, a line of JSON out."""

import os
import resource
import signal
import sys
import tempfile

from polystain.slides.open import open_slide
from polystain.slides.probe import Answer, Question
from polystain_models.errors import MachineFault, PolystainError

TOO_COSTLY = Answer(
    code="slide_too_large",
    detail="opening the slide takes more time or memory than is allowed; export it as a pyramidal TIFF",
)
CRASHED = Answer(
    code="slide_corrupt", detail="the slide's reader failed on it; copy or export the slide again"
)


def serve() -> None:
    for line in sys.stdin.buffer:
        question = Question.model_validate_json(line)
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                _confine(question)
                os.write(writing, _examine(question).model_dump_json().encode())
            finally:
                os._exit(0)
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            answer = pipe.read()
        timed_out = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGALRM
        sys.stdout.buffer.write(
            (answer or (TOO_COSTLY if timed_out else CRASHED).model_dump_json().encode()) + b"\n"
        )
        sys.stdout.buffer.flush()


def _confine(question: Question) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    tempfile.tempdir = os.environ["TMPDIR"] = str(question.scratch)
    resource.setrlimit(resource.RLIMIT_DATA, (question.memory_bytes, question.memory_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Without a handler the signal ends the process, even inside a library.
    signal.setitimer(signal.ITIMER_REAL, question.seconds)


def _examine(question: Question) -> Answer:
    try:
        with open_slide(question.path, question.mpp, scene=1) as slide:
            slide.check_readable()
            return Answer(info=slide.info)
    except PolystainError as error:
        return Answer(code=error.code, detail=error.detail, machine_fault=isinstance(error, MachineFault))
    except MemoryError:
        return TOO_COSTLY


if __name__ == "__main__":
    serve()
