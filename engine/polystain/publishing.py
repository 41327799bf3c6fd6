"""Results appear in the user's folder whole, or not at all."""

import itertools
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polystain.report import REPORT_FILE
from polystain_models.errors import PolystainError


@contextmanager
def draft_folder(out: Path) -> Iterator[Path]:
    """Yields a hidden folder whose files move into `out` if the block succeeds, the report last."""
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".polystain-", dir=out) as name:
            draft = Path(name)
            yield draft
            names = sorted((file.name for file in draft.iterdir()), key=lambda name: name == REPORT_FILE)
            _set_aside_earlier(out, set(names))
            for each in names:
                (draft / each).replace(out / each)
    except OSError as error:
        raise PolystainError(
            "storage_unavailable", f"the results can't be written: {error.strerror}"
        ) from error
    finally:
        for folder in created:
            with suppress(OSError):  # it holds the results
                folder.rmdir()


def _set_aside_earlier(out: Path, replaced: set[str]) -> None:
    """A stain left over from another run would pass for this slide's, so that run moves to a subfolder."""
    present = {file.name for file in out.iterdir()}
    if REPORT_FILE not in present:
        return
    try:
        earlier = present & {file["name"] for file in json.loads((out / REPORT_FILE).read_bytes())["files"]}
    except (ValueError, KeyError, TypeError):  # someone else's report.json
        earlier = set()
    if not earlier or earlier - replaced:
        folder = next(f for number in itertools.count(1) if not (f := out / f"earlier-{number}").exists())
        folder.mkdir()
        for name in (*earlier, REPORT_FILE):
            (out / name).replace(folder / name)
