"""Going through a cohort. Whoever stains its slides, here or in a service, the folders and the table are the same."""

import fcntl
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from polystain.cohort.entries import LOG_FILE, TABLE_FILE, Entry
from polystain.cohort.results import Shelf
from polystain.cohort.summary import Outcome, write_summary
from polystain.report import Report
from polystain_models.errors import PolystainError

_SAVE_SECONDS = 5
ENDS_A_RUN = (
    "unauthenticated",
    "service_unreachable",
    "storage_unavailable",
    "invalid_bundle",
    "canceled",
)

Make = Callable[[Entry, Path], object]
"""Puts an entry's result into a folder, or raises its refusal."""


def run_cohort(
    entries: Sequence[Entry],
    stains: Sequence[str],
    model_sha256: str,
    out: Path,
    make: Make,
    again: bool = False,
    tell: Callable[[str], None] = lambda line: None,
) -> list[Outcome]:
    """`stains` are as the model spells them. `tell` gets the lines of the log."""
    with _log(out, tell) as log:
        shelf = Shelf(out, entries, model_sha256)
        shelf.clear_the_way()
        outcomes = [_of(entry, None if again else shelf.collect(entry), skipped=True) for entry in entries]
        if done := sum(not each.pending for each in outcomes):
            log(f"{done} of {len(entries)} slides were done before.")
        saved = 0.0
        try:
            for index, entry in enumerate(entries):
                if not outcomes[index].pending:
                    continue
                if time.monotonic() - saved > _SAVE_SECONDS:
                    write_summary(out / TABLE_FILE, stains, outcomes)
                    saved = time.monotonic()
                outcomes[index] = _attend(entry, shelf, out, make, again)
                done += 1
                log(f"{done} of {len(entries)}: {entry.id}: {_words(outcomes[index])}")
        finally:
            write_summary(out / TABLE_FILE, stains, outcomes)
        log(f"{_tally(outcomes)} The table is {out / TABLE_FILE}")
    return outcomes


def _attend(entry: Entry, shelf: Shelf, out: Path, make: Make, again: bool) -> Outcome:
    if not again and (report := shelf.collect(entry)):  # a copy of a slide that this run has stained
        return _of(entry, report, skipped=True)
    try:
        make(entry, out / entry.id)
    except PolystainError as error:
        if error.code in ENDS_A_RUN:
            raise
        if error.code != "qc_rejected":
            return Outcome(entry, error=error)
    if report := shelf.add(entry):
        return _of(entry, report, skipped=False)
    return Outcome(
        entry, error=PolystainError("slide_corrupt", "the file changed during this run; run it again")
    )


def _of(entry: Entry, report: Report | None, skipped: bool) -> Outcome:
    rejection = report.rejection if report else None
    return Outcome(entry, report, PolystainError("qc_rejected", rejection) if rejection else None, skipped)


def _words(outcome: Outcome) -> str:
    if outcome.error or not outcome.report:
        return f"refused, {outcome.error and outcome.error.code}"
    verdicts = (
        f"{each.name} {'withheld' if each.withheld else each.verdict}" for each in outcome.report.stains
    )
    return f"QC {outcome.report.qc.verdict}, {', '.join(verdicts)}"


def _tally(outcomes: Sequence[Outcome]) -> str:
    refused = Counter(each.error.code for each in outcomes if each.error)
    good = [each for each in outcomes if each.report and not each.error]
    skipped = sum(each.skipped for each in good)
    count = f"{len(outcomes)} slide{'s' * (len(outcomes) != 1)}"
    words = f"{count}: {len(good) - skipped} stained, {skipped} done before, {refused.total()} refused"
    words += f" ({', '.join(f'{count} {code}' for code, count in refused.most_common())})" if refused else ""
    partial = sum(any(stain.withheld for stain in each.report.stains) for each in good if each.report)
    return f"{words}.{f' {partial} had a stain withheld.' if partial else ''}"


@contextmanager
def _log(out: Path, tell: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
    """It is also the lock that keeps two runs from moving each other's results."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with (out / LOG_FILE).open("a", encoding="utf-8", errors="replace") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

            def log(line: str) -> None:
                line = "".join(filter(str.isprintable, line))
                print(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S%z} {line}", file=file, flush=True)
                tell(line)

            yield log
    except BlockingIOError:
        raise PolystainError(
            "invalid_field", f"another run is writing into {out}; wait for it to end"
        ) from None
    except OSError as error:
        raise PolystainError("storage_unavailable", f"{out} can't be written: {error.strerror}") from error
