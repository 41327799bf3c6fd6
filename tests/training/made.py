"""A made-up marker for the demo slide, and datasets of it."""

import json

import cv2
import numpy as np

from polystain.datasets.labels import Known, Labels
from polystain.datasets.layout import write_rgb
from polystain.geometry import Region


def epithelium(he):
    """Where the demo slide is solid purple, and not pink or glass: near enough its epidermis."""
    red, green, blue = cv2.split(cv2.GaussianBlur(he, (0, 0), 5).astype(np.float32))
    return (green < 115) & (blue > 0.82 * red)


def masked(he):
    return Labels.of(np.where(epithelium(he), Known.POSITIVE, Known.NEGATIVE))


def write_labelled(folder, he, label=masked, marker="CK"):
    """Each row of patches is a case. Every fourth is for calibration, and the one after it the test."""
    cases = {}
    for square in Region(400, 330, 384, 1152 - 96).split(96):
        name, row = f"{square.x}_{square.y}", (square.y - 330) // 96
        split, cases[name] = {1: "val", 2: "test"}.get(row % 4, "train"), f"row {row}"
        write_rgb(folder / f"{split}A" / f"{name}.png", he[square.slices])
        label(he[square.slices]).write(folder / f"{split}M" / marker / f"{name}.png")
    (folder / "patches.json").write_text(json.dumps({"mpp": 1.0, "split_by": "case", "cases": cases}))
    return folder
