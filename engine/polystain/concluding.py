"""The last word on a slide, from the counts of all its tissue."""

from polystain.plan import Plan
from polystain.report import QcReport, StainReport
from polystain.trust.tally import Tally
from polystain.trust.verdicts import require_readable


def conclude(plan: Plan, tally: Tally) -> tuple[QcReport, tuple[StainReport, ...]]:
    require_readable(tally, sampled=False)
    if all(stain.withheld for stain in plan.stains):
        return plan.qc, plan.stains
    qc, judged = plan.limits.verdicts(tally, plan.survey.tissue_mm2)
    means = tally.shares(tally.confidence)
    stains = []
    for early, stain in zip(plan.stains, judged, strict=True):
        if stain.name in means and not stain.withheld:
            stain = stain.model_copy(update={"mean_confidence": round(means[stain.name], 3)})
        stains.append(early if early.withheld else stain)
    return qc.model_copy(update={"deviation": plan.qc.deviation, "lamp_rgb": plan.qc.lamp_rgb}), tuple(stains)
