"""One picture of a whole job: the H&E and each stain above, their maps below."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from polystain import maps
from polystain.geometry import Size
from polystain.report import FileKind, QcReport, StainReport

PANEL_PX = 640
_GAP_PX, _LABEL_PX, _FOOT_PX, _NARROWEST_PX = 16, 36, 64, 400
_INK, _ALARM = (30, 34, 42), (176, 32, 48)

Panels = dict[tuple[FileKind, str | None], NDArray[np.uint8]]
"""By kind and stain."""


def write_preview(
    path: Path, size: Size, panels: Panels, qc: QcReport, stains: tuple[StainReport, ...]
) -> None:
    zoom = PANEL_PX / max(size.width, size.height)
    width, height = max(1, round(size.width * zoom)), max(1, round(size.height * zoom))
    column_px, row_px = max(width, _NARROWEST_PX) + _GAP_PX, height + _LABEL_PX + _GAP_PX // 2
    page = Image.new("RGB", (_GAP_PX + column_px * (1 + len(stains)), 2 * row_px + _FOOT_PX), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(18)

    def place(
        column: int, row: int, key: tuple[FileKind, str | None], label: str, alarm: bool = False
    ) -> None:
        x, y = _GAP_PX + column * column_px, row * row_px + _LABEL_PX
        draw.text((x, y - 26), label, _ALARM if alarm else _INK, font)
        if key in panels:
            method = Image.Resampling.NEAREST if key[0] == "heatmap" else Image.Resampling.LANCZOS
            page.paste(Image.fromarray(panels[key]).resize((width, height), method), (x, y))
        else:
            draw.rectangle((x, y, x + width - 1, y + height - 1), maps.NOT_STAINED_RGB)
        draw.rectangle((x - 1, y - 1, x + width, y + height), outline=(200, 204, 210))

    place(0, 0, ("he", None), "H&E (real)")
    place(0, 1, ("heatmap", None), f"Input QC: {qc.verdict}", qc.verdict != "pass")
    for column, stain in enumerate(stains, 1):
        note = (
            ": withheld" if stain.withheld else ": unfamiliar tissue" if stain.verdict == "unfamiliar" else ""
        )
        place(column, 0, ("stain", stain.name), f"VIRTUAL {stain.name}{note}", bool(note))
        mean = "none" if stain.mean_confidence is None else f"mean {stain.mean_confidence:.2f}"
        place(column, 1, ("heatmap", stain.name), f"Confidence: {mean}")

    y = 2 * row_px + 8
    ramp = maps.colour(np.tile(np.arange(maps.LOWEST, maps.HIGHEST + 1, dtype=np.uint8), (16, 1)))
    page.paste(Image.fromarray(ramp), (_GAP_PX + 44, y + 3))
    draw.text((_GAP_PX, y), "low", _INK, font)
    draw.text((_GAP_PX + 54 + ramp.shape[1], y), "high", _INK, font)
    draw.text((_GAP_PX, y + 28), "Virtual stains are computed from the H&E. Not for diagnosis.", _ALARM, font)
    # OpenCV's PNG encoder is several times faster than Pillow's, which counts in a small job.
    path.write_bytes(cv2.imencode(".png", cv2.cvtColor(np.asarray(page), cv2.COLOR_RGB2BGR))[1].tobytes())
