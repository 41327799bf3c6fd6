"""What an evaluation finds. None stands for a figure that the data cannot give."""

from typing import Literal

from polystain_models.manifest import Judge, Standing
from polystain_models.schema import Record

MODEL, COLOUR_MAP, NOTHING = "model", "colour map", "stain nothing"
COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


class Figure(Record):
    value: float
    low: float | None = None
    high: float | None = None
    """Of the 95% interval."""


Figures = dict[str, dict[str, Figure]]
"""By method or signal, then by metric."""


class Trust(Record):
    cells: int
    wrong: int
    unstained: int | None
    wrong_unstained: int | None
    auroc: Figures
    risk: dict[str, list[float]]
    """By signal: the wrong share among the most trusted cells, at each of `COVERAGES`."""


class Scores(Record):
    """Of one case, or of all."""

    case: str | None
    patches: int
    pairs: int
    phv_pairs: int
    resampled: Literal["cases", "patches"]
    unfamiliar: int
    """Patches whose verdict is `unfamiliar`, and that are scored all the same."""
    figures: Figures
    crops: tuple[int, int] | None
    """The virtual and the real images behind FID and KID."""
    trust: Trust | None


class Gain(Record):
    """Of the model over a rival, on the same tissue."""

    rival: str
    rivals_score: float
    gain: Figure
    """Above 0, the model is better."""


class Cases(Record):
    new: int = 0
    calibrating: int = 0
    """Held out of the model's training, but used to set its thresholds."""
    same_slides: int = 0
    """Other parts of them were trained on."""
    unknown: int = 0
    """The data or the model has no fingerprints."""
    left_out: int = 0
    """Trained on, and so not scored."""


class Verdict(Record):
    standing: Standing
    """Against the baselines."""
    cases: Cases
    gains: list[Gain]
    sentences: list[str]


class Evaluation(Record):
    stain: str
    model: str
    model_sha256: str
    scope: str
    """What tissue the figures speak for. It is printed wherever they are."""
    method: str
    judged_by: Judge
    overall: Scores
    cases: list[Scores]
    verdict: Verdict


class LabelledCase(Record):
    case: str
    patches: int
    unfamiliar: int
    figures: dict[str, Figure]


class LabelledSet(Record):
    name: str
    scope: str
    by_area: bool
    """Its labels speak of whole areas, which are scored in place of single places."""
    resampled: Literal["cases", "patches"]
    figures: Figures
    cases: list[LabelledCase]


class LabelEvaluation(Record):
    """Of a stain against labels of where its marker is."""

    stain: str
    model: str
    model_sha256: str
    method: str
    sets: list[LabelledSet]
    mean: Figures
    """Over the sets, each of which counts alike."""
    verdict: Verdict
