"""The last word on a slide, from the counts of all its tissue."""

from polystain.plan import Plan
from polystain.report import QcReport, StainReport
from polystain.trust.tally import Tally
from polystain.trust.verdicts import require_readable
from polystain_models.manifest import CELL_PX


def conclude(plan: Plan, tally: Tally) -> tuple[QcReport, tuple[StainReport, ...]]:
    require_readable(tally, sampled=False)
    cell_mm2 = (CELL_PX * plan.mpp) ** 2 / 1e6
    qc, judged = plan.limits.verdicts(tally, (tally.tissue + tally.unreadable) * cell_mm2)
    qc = qc.model_copy(update={"deviation": plan.qc.deviation, "lamp_rgb": plan.qc.lamp_rgb})
    if all(
        stain.withheld for stain in plan.stains
    ):  # the sample's refusal stands, with better figures if there are any
        return qc if plan.complete and qc.verdict == plan.qc.verdict else plan.qc, plan.stains
    means, positive = tally.shares(tally.confidence), tally.shares(tally.positive)
    stains = []
    for early, stain in zip(plan.stains, judged, strict=True):
        if stain.name in means and not stain.withheld:
            stain = stain.model_copy(update={"mean_confidence": round(means[stain.name], 3)})
        if stain.name in positive and not stain.withheld:
            area_mm2 = tally.positive[stain.name] * cell_mm2
            figures = {
                "positive_mm2": round(area_mm2, 4),
                "positive_fraction": round(positive[stain.name], 4),
            }
            stain = stain.model_copy(update=figures)
        stains.append(early if early.withheld else stain)
    return qc, tuple(stains)
