"""One picture of a whole job: the H&E and each stain, a close-up of each at cell level, and their maps."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from polystain import maps
from polystain.geometry import Region, Size
from polystain.report import FileKind, QcReport, StainReport
from polystain_models.manifest import CELL_PX

PANEL_PX = 640
CLOSE_UP_PX = 320
_GAP_PX, _LABEL_PX, _FOOT_PX, _NARROWEST_PX = 16, 36, 64, 400
_INK, _ALARM = (30, 34, 42), (176, 32, 48)

Panels = dict[tuple[FileKind, str | None], NDArray[np.uint8]]
"""By kind and stain."""


def telling_place(tissue: NDArray[np.bool_], positive: NDArray[np.bool_] | None) -> tuple[Region, float]:
    """Where a part has the most tissue, best with positive beside negative; and its merit against other parts'."""
    window = min(CLOSE_UP_PX // CELL_PX, tissue.shape[1]), min(CLOSE_UP_PX * 3 // 4 // CELL_PX, len(tissue))

    def around(cells: NDArray[np.bool_]) -> NDArray[np.float32]:
        shares = cv2.resize(cells.astype(np.float32), tissue.shape[::-1], interpolation=cv2.INTER_AREA)
        means = cv2.blur(shares, window, anchor=(0, 0))
        return np.asarray(means[: len(tissue) - window[1] + 1, : tissue.shape[1] - window[0] + 1], np.float32)

    merits = around(tissue)
    if positive is not None:
        stained = around(positive)
        merits = merits + 4 * np.minimum(stained, merits - stained)
    row, column = np.unravel_index(merits.argmax(), merits.shape)
    return Region(int(column), int(row), *window).scaled(CELL_PX), float(merits.max()) * window[0] * window[1]


def write_preview(
    path: Path,
    size: Size,
    mpp: float,
    panels: Panels,
    close_ups: dict[str | None, NDArray[np.uint8]],
    qc: QcReport,
    stains: tuple[StainReport, ...],
) -> None:
    longest = max(size.width, size.height)
    zoom = min(PANEL_PX, max(longest, _NARROWEST_PX)) / longest
    overview = max(1, round(size.width * zoom)), max(1, round(size.height * zoom))
    column_px = max(overview[0], _NARROWEST_PX)
    close_zoom = column_px / CLOSE_UP_PX
    close = round(close_ups[None].shape[1] * close_zoom), round(close_ups[None].shape[0] * close_zoom)
    sizes = overview, close, overview
    tops = np.cumsum([0, *(height + _LABEL_PX + _GAP_PX // 2 for _, height in sizes)]).tolist()
    page = Image.new(
        "RGB", (_GAP_PX + (column_px + _GAP_PX) * (1 + len(stains)), tops[-1] + _FOOT_PX), "white"
    )
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(18)

    def place(column: int, row: int, rgb: NDArray[np.uint8] | None, label: str, alarm: bool = False) -> None:
        x, y, (width, height) = _GAP_PX + column * (column_px + _GAP_PX), tops[row] + _LABEL_PX, sizes[row]
        draw.text((x, y - 26), label, _ALARM if alarm else _INK, font)
        if rgb is None:
            draw.rectangle((x, y, x + width - 1, y + height - 1), maps.NOT_STAINED_RGB)
        else:
            method = cv2.INTER_NEAREST_EXACT if row == 2 else cv2.INTER_CUBIC
            page.paste(Image.fromarray(cv2.resize(rgb, (width, height), interpolation=method)), (x, y))
        draw.rectangle((x - 1, y - 1, x + width, y + height), outline=(200, 204, 210))

    place(0, 0, panels["he", None], "H&E (real)")
    place(0, 1, close_ups[None], f"Close-up, {close_ups[None].shape[1] * mpp / 1000:.2f} mm wide")
    place(0, 2, panels.get(("heatmap", None)), f"Input QC: {qc.verdict}", qc.verdict != "pass")
    for column, stain in enumerate(stains, 1):
        note = ": withheld" if stain.withheld else f": {stain.verdict}" if stain.cause else ""
        place(column, 0, panels.get(("stain", stain.name)), f"VIRTUAL {stain.name}{note}", bool(note))
        place(column, 1, close_ups.get(stain.name), f"VIRTUAL {stain.name}")
        mean = "none" if stain.mean_confidence is None else f"mean {stain.mean_confidence:.2f}"
        place(column, 2, panels.get(("heatmap", stain.name)), f"Confidence: {mean}")

    y = tops[-1] + 8
    ramp = maps.colour(np.tile(np.arange(maps.LOWEST, maps.HIGHEST + 1, dtype=np.uint8), (16, 1)))
    page.paste(Image.fromarray(ramp), (_GAP_PX + 44, y + 3))
    draw.text((_GAP_PX, y), "low", _INK, font)
    draw.text((_GAP_PX + 54 + ramp.shape[1], y), "high", _INK, font)
    draw.text((_GAP_PX, y + 28), "Virtual stains are computed from the H&E. Not for diagnosis.", _ALARM, font)
    # OpenCV's PNG encoder is several times faster than Pillow's, which counts in a small job.
    path.write_bytes(cv2.imencode(".png", cv2.cvtColor(np.asarray(page), cv2.COLOR_RGB2BGR))[1].tobytes())
