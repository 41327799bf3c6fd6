"""Which result belongs in which folder. A result is known by what it was made from, and never by where it lies."""

import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from polystain.cohort.entries import Entry
from polystain.options import StainOptions
from polystain.publishing import draft_folder, move_result, result_files, set_aside
from polystain.report import REPORT_FILE, Report
from polystain.slides.fingerprint import fingerprint
from polystain_models.manifest import same_name

Source = tuple[str | None, int]
Order = tuple[Source, str, str]
"""The slide, the model's hash and the options."""


def source_of(entry: Entry) -> Source:
    try:
        return fingerprint(entry.slide), entry.options.scene or 1
    except (
        OSError,
        zipfile.BadZipFile,
        RuntimeError,
        NotImplementedError,
    ):  # staining it will say what is wrong
        return None, 0


class Shelf:
    """The results under a cohort's folder."""

    def __init__(self, out: Path, entries: Sequence[Entry], model_sha256: str, search: bool = True) -> None:
        """Without `search`, only the entries' own folders are looked at."""
        self._out = out
        self._orders = {
            out / entry.id: (source_of(entry), model_sha256, _asked(entry.options)) for entry in entries
        }
        folders = result_folders(out) if search else self._orders
        self._reports = {folder: report for folder in folders if (report := Report.read(folder))}
        self._made: dict[Order, list[Path]] = {}
        for folder in self._reports:
            self._note(folder)

    def clear_the_way(self) -> None:
        """Before any work, so that an interrupted run leaves no result under another slide's name."""
        for folder, (source, _, _) in self._orders.items():
            report = self._reports.get(folder)
            if report.source != source if report else result_files(folder):
                self._moved(folder, set_aside(folder))

    def collect(self, entry: Entry) -> Report | None:
        """The entry's result if it has been made, under this name or another. It is then in the entry's folder."""
        target = self._out / entry.id
        order = self._orders[target]
        found = self._made.get(order, []) if order[0][0] and not entry.options.names_a_patient else []
        if found and target not in found:
            # One that another slide of this cohort has a right to is copied.
            source = next((each for each in found if self._orders.get(each) != order), None)
            if result_files(target):
                self._moved(target, set_aside(target))
            if source:
                move_result(source, target)
                self._moved(source, target)
                _remove_if_empty(source, self._out)
            else:
                with draft_folder(target) as draft:
                    for name in result_files(found[0]):
                        shutil.copyfile(found[0] / name, draft / name)
                self.add(entry)
        return self._reports[target] if found else None

    def add(self, entry: Entry) -> Report | None:
        """Take in what was just written for an entry. It returns that, if it is this entry's result."""
        folder = self._out / entry.id
        self._forget(folder)
        if report := Report.read(folder):
            self._reports[folder] = report
            self._note(folder)
        return report if report and _order(report) == self._orders[folder] else None

    def _note(self, folder: Path) -> None:
        report = self._reports[folder]
        if all(_size(folder / file.name) == file.bytes for file in report.files):
            self._made.setdefault(_order(report), []).append(folder)

    def _forget(self, folder: Path) -> Report | None:
        report = self._reports.pop(folder, None)
        if report and folder in (found := self._made.get(_order(report), [])):
            found.remove(folder)
        return report

    def _moved(self, source: Path, target: Path) -> None:
        if report := self._forget(source):
            self._reports[target] = report
            self._note(target)


def _order(report: Report) -> Order:
    return report.source, report.model.sha256, _canonical(report.options or {})


def _asked(options: StainOptions) -> str:
    return _canonical(options.for_report())


def _canonical(options: dict[str, Any]) -> str:
    stains = sorted(set(map(same_name, options.get("stains", ()))))
    return repr(sorted((options | {"stains": stains, "scene": None}).items()))


def result_folders(out: Path) -> Iterator[Path]:
    for folder, below, files in os.walk(out):
        below[:] = sorted(name for name in below if not name.startswith("."))
        if REPORT_FILE in files:
            yield Path(folder)


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def _remove_if_empty(folder: Path, out: Path) -> None:
    while folder != out and not any(folder.iterdir()):
        folder.rmdir()
        folder = folder.parent
