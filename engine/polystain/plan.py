"""Everything that is decided before the first part is stained. It is JSON, so any worker can take any part."""

from collections.abc import Callable

from polystain.geometry import Region, Size
from polystain.options import StainOptions
from polystain.outputs.layers import Layer
from polystain.report import FileKind, ModelReport, QcReport, StainReport
from polystain.slides.info import SlideInfo
from polystain.slides.slide import Slide
from polystain.slides.view import View
from polystain.tiling import Tiling
from polystain.tissue import Survey
from polystain.trust.verdicts import Limits
from polystain_models.schema import Record

PARTS_AT_ONCE = {"cpu": 2, "cuda": 4}
"""While one part waits for its last block, the next keeps the lanes busy."""

Tick = Callable[[float], None]
"""Takes the share of a step that is done, every second or two. Raising from it stops the work."""
Progress = Callable[[str, float], None]
"""Takes a stage's name and the share of the whole that is done."""


class Part(Record):
    region: Region
    """In the model plane."""
    work: int
    """Its squares of tissue."""


class Output(Record):
    kind: FileKind
    stain: str | None
    layer: Layer
    reduction: int
    """Model pixels per pixel of the layer, along a side."""
    delivered: bool = True
    """Otherwise it only serves the preview."""


class Plan(Record):
    model: ModelReport
    options: StainOptions
    slide: SlideInfo
    mpp: float
    size: Size
    tiling: Tiling
    survey: Survey
    limits: Limits
    qc: QcReport
    stains: tuple[StainReport, ...]
    """Both from the sample. What it withholds is never stained; on the rest, the whole tissue has the last word."""
    outputs: tuple[Output, ...]
    parts: tuple[Part, ...]
    complete: bool
    """Whether they hold all the tissue. Those of a large slide that is refused don't."""
    study: str
    """Random. It puts all of a job's DICOM series into one study."""
    filing: dict[str, str]
    """The DICOM attributes that put the result with its patient, if that was asked for."""
    seconds: float

    def view(self, slide: Slide) -> View:
        return View(slide, self.mpp, self.options.region, self.qc.lamp_rgb)
