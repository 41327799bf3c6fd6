// What the report says about trust, in words, above the pictures.

import { byId, fill, h } from "../dom.js";
import { percent } from "../format.js";
import { histogram } from "./histogram.js";

const QC = {
  pass: ["good", "Slide QC passed."],
  warn: ["warning", "Slide QC warning."],
  fail: ["alarm", "Slide QC failed."],
};

const notice = (tone, headline, ...words) => h(`li.${tone}`, null, h("strong", null, headline), " ", words.join(" "));

function stainNotices(stains) {
  const named = (some) => some.map((stain) => stain.name).join(", ");
  const reasons = [...new Set(stains.filter((stain) => stain.withheld).map((stain) => stain.reason))];
  const delivered = (verdict) => stains.filter((stain) => !stain.withheld && stain.verdict === verdict);
  const [familiar, unchecked] = [delivered("ok"), delivered("unchecked")];
  return [
    reasons.map((reason) =>
      notice("alarm", `${named(stains.filter((each) => each.withheld && each.reason === reason))} withheld.`, reason)),
    delivered("unfamiliar").map(({ name, reason }) => notice("warning", `${name}: unfamiliar tissue.`, reason)),
    unchecked.length > 0 &&
      notice("warning", `${named(unchecked)}: unchecked.`, "The model can't tell whether it knows this tissue."),
    familiar.length > 0 &&
      notice("good", `${named(familiar)}: familiar tissue.`, "It resembles what the model was trained on."),
  ];
}

export function showVerdicts({ model, qc, stains }) {
  const flagged = `${qc.tissue_mm2.toFixed(qc.tissue_mm2 < 1 ? 2 : 1)} mm² of tissue, ${percent(qc.flagged_fraction)} flagged.`;
  fill(byId("verdicts"),
    h("ul", null,
      !model.trained && notice("alarm", "This model is untrained.", "Its pictures mean nothing."),
      notice(...QC[qc.verdict], ...(qc.reasons.length ? qc.reasons : [flagged])),
      stainNotices(stains)),
    qc.deviation && histogram(qc.deviation));
}
