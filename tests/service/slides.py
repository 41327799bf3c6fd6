"""Small slides cut from the demo slide."""

import numpy as np
import openslide
import tifffile

from tests.data import DEMO_SLIDE

# The demo slide, declared coarser than it is, so that it keeps a worker busy for many seconds.
LONG_JOB = {"mpp": "2.5", "stains": "A,B", "tiling": "windows"}

# Six parts of 1024 px or less, in a strip across the tissue.
STRIP_JOB = {"mpp": "2.5", "region": "900,500,48,2400"}
SLOW_STRIP_JOB = STRIP_JOB | {"tiling": "windows"}


def tissue(side_px=384, x=900, y=1200):
    with openslide.OpenSlide(DEMO_SLIDE) as source:
        return np.array(source.read_region((x, y), 0, (side_px, side_px)).convert("RGB"))


def write_slide(path, x=900):
    """A tiled TIFF at 0.5 µm/px."""
    resolution = {"resolution": (20000, 20000), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, tissue(x=x), tile=(128, 128), compression="jpeg", photometric="rgb", **resolution)
    return path


def write_named_slide(path, name):
    """An Aperio file with `name` in its header and in its label's, as scanners write them."""
    header = f"Aperio Image Library v12\n384x384 |AppMag = 20|MPP = 0.5|Filename = {name}|Patient = {name}"
    common = {"photometric": "rgb", "metadata": None, "software": name}
    with tifffile.TiffWriter(path) as file:
        file.write(tissue(), tile=(128, 128), compression="jpeg", description=header, **common)
        file.write(tissue(64), description=header, **common)
        file.write(
            tissue(64), subfiletype=1, description=f"Aperio Image Library v12\nlabel 64x64 {name}", **common
        )
    return path
