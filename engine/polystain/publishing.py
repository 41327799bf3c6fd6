"""Results appear in the user's folder whole, or not at all."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polystain.report import REPORT_FILE, Report
from polystain_models.errors import PolystainError

EARLIER = "earlier-"


@contextmanager
def draft_folder(out: Path) -> Iterator[Path]:
    """Yields a hidden folder whose files move into `out` if the block succeeds, the report last."""
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".polystain-", dir=out) as name:
            draft = Path(name)
            yield draft
            earlier, new = Report.read(out), Report.read(draft)
            # A stain that is left over would pass for this slide's, and another slide's result must not be lost.
            if result_files(out) and not (earlier and new and _supersedes(new, earlier)):
                set_aside(out)
            move_result(draft, out)
    except OSError as error:
        raise PolystainError(
            "storage_unavailable", f"the results can't be written: {error.strerror}"
        ) from error
    finally:
        for folder in created:
            with suppress(OSError):  # it holds the results
                folder.rmdir()


def result_files(folder: Path) -> list[str]:
    """Those of the result in a folder, the report last. Without a report, what a killed run left of one."""
    report = Report.read(folder)
    left = (file for kind in ("VIRTUAL-*", "INPUT-*") for file in folder.glob(kind) if file.is_file())
    names = [*(Path(file.name).name for file in (report.files if report else left)), REPORT_FILE]
    return [name for name in names if (folder / name).exists()]


def move_result(source: Path, target: Path) -> None:
    """While its files move, neither folder has a report: half a result is never taken for a whole one."""
    names, waiting = result_files(source), target / f".{REPORT_FILE}"
    target.mkdir(parents=True, exist_ok=True)
    (target / REPORT_FILE).unlink(missing_ok=True)
    if REPORT_FILE in names:
        (source / REPORT_FILE).replace(waiting)
    for name in names:
        (waiting if name == REPORT_FILE else source / name).replace(target / name)


def set_aside(folder: Path) -> Path:
    """Move a folder's result into a new subfolder."""
    target = next(f for number in itertools.count(1) if not (f := folder / f"{EARLIER}{number}").exists())
    move_result(folder, target)
    return target


def _supersedes(new: Report, earlier: Report) -> bool:
    names = {file.name for file in new.files}
    return new.source == earlier.source and names.issuperset(file.name for file in earlier.files)
