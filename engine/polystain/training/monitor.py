"""What a run shows while it trains: losses.csv and losses.svg."""

import csv
import html
import math
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from polystain.plan import Progress

_WIDTH, _HEIGHT, _COLUMNS = 300, 130, 4
_POINTS_EVERY = 10

_TOLD_EVERY_S = 30


class LossLog:
    def __init__(self, rows: list[tuple[int, str, float]]) -> None:
        self.rows = rows
        """Step, term, and its mean since the row before."""
        self._pending: dict[str, list[float]] = defaultdict(list)

    def add(self, step: int, losses: dict[str, float], close: bool) -> None:
        for name, value in losses.items():
            self._pending[name].append(value)
        if close or step % _POINTS_EVERY == 0:
            self.rows += [
                (step, name, round(float(np.mean(values)), 5)) for name, values in self._pending.items()
            ]
            self._pending.clear()

    def write(self, folder: Path) -> None:
        with (folder / "losses.csv").open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([("step", "term", "value"), *self.rows])
        curves: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for step, name, value in self.rows:
            curves[name].append((step, value))
        panels = [_panel(index, name, np.array(curves[name])) for index, name in enumerate(sorted(curves))]
        size = f'width="{_COLUMNS * _WIDTH}" height="{-(-len(panels) // _COLUMNS) * _HEIGHT}"'
        (folder / "losses.svg").write_text(
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
            f'<rect width="100%" height="100%" fill="white"/>{"".join(panels)}</svg>',
            "utf-8",
        )


def _panel(index: int, name: str, points: np.ndarray) -> str:
    top = max(float(np.quantile(points[:, 1], 0.98)), 1e-6)
    x = 10 + (_WIDTH - 20) * points[:, 0] / points[-1, 0]
    y = _HEIGHT - 10 - (_HEIGHT - 36) * np.clip(points[:, 1] / top, 0, 1)
    line = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
    return (
        f'<g transform="translate({index % _COLUMNS * _WIDTH},{index // _COLUMNS * _HEIGHT})">'
        f'<text x="10" y="18">{html.escape(name)}: {points[-1, 1]:.3g} (0 to {top:.3g})</text>'
        f'<rect x="10" y="26" width="{_WIDTH - 20}" height="{_HEIGHT - 36}" fill="#f3f4f6"/>'
        f'<polyline points="{line}" fill="none" stroke="#3b528b"/></g>'
    )


class ProgressLog:
    """Passes progress on, and puts it in words for each stage and every half minute."""

    def __init__(self, path: Path, progress: Progress, tell: Callable[[str], None]) -> None:
        self._path, self._progress, self._tell = path, progress, tell
        self._stage, self._began, self._told_s = "", (0.0, 0.0), 0.0

    def __call__(self, stage: str, share: float) -> None:
        self._progress(stage, share)
        now_s = time.monotonic()
        if stage != self._stage:
            self._stage, self._began = stage, (now_s, share)
            self.say(stage)
        elif now_s > self._told_s + _TOLD_EVERY_S and share > self._began[1]:
            left_s = (now_s - self._began[0]) * (1 - share) / (share - self._began[1])
            self.say(f"{stage}: {share:.0%}, about {math.ceil(left_s / 60)} min left")

    def say(self, words: str) -> None:
        self._told_s, line = time.monotonic(), f"{time.strftime('%Y-%m-%d %H:%M:%S')} {words}"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a", encoding="utf-8") as log:
            print(line, file=log)
        self._tell(line)
