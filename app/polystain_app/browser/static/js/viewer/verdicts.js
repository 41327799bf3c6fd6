// What the report says about trust, in words, above the pictures.

import { byId, dialog, fill, h } from "../dom.js";
import { forPages, percent } from "../format.js";
import { doubtAbout, nextStep } from "../jobstate.js";
import { histogram } from "./histogram.js";

const QC = {
  pass: ["good", "Slide QC passed."],
  warn: ["warning", "Slide QC warning."],
  fail: ["alarm", "Slide QC failed."],
};
// Of the window's height. Past that, only the headlines stand above the pictures.
const MOST_SHARE = 0.16;

const notice = (tone, headline, words) => h(`li.${tone}`, null, h("strong", null, headline), " ", h("span", null, forPages(words ?? "")));

// What is said of a stain: the tone, the words after its name, and the reason.
function finding(stain, qc) {
  const doubt = doubtAbout(stain, qc);
  const reason = doubt === "failed QC" ? "" : stain.reason;
  if (stain.withheld) return ["alarm", ` withheld: ${doubt}.`, reason];
  if (doubt) return ["warning", ` may be wrong: ${doubt}.`, reason];
  if (stain.verdict === "unchecked") return ["warning", ": unchecked.", "The model can't tell whether it is right on this tissue."];
  return ["good", ": familiar tissue.", "That is no proof that the stain is right: look at its confidence."];
}

function notices(job) {
  const { model, qc, stains } = job.report;
  const groups = new Map();
  for (const stain of stains) {
    const [tone, words, reason] = finding(stain, qc);
    const group = groups.get(words) ?? { tone, names: [], reasons: new Set() };
    groups.set(words, { tone, names: [...group.names, stain.name], reasons: group.reasons.add(reason) });
  }
  const flagged = `${qc.tissue_mm2.toFixed(qc.tissue_mm2 < 1 ? 2 : 1)} mm² of tissue, ${percent(qc.flagged_fraction)} flagged.`;
  return h("ul.notices", null,
    !model.trained && notice("alarm", "This model is untrained.", "Its pictures mean nothing."),
    notice(...QC[qc.verdict], qc.reasons.join(" ") || flagged),
    [...groups].map(([words, { tone, names, reasons }]) => notice(tone, names.join(", ") + words, [...reasons].join(" "))),
    job.error && notice("alarm", "No stain was delivered.", nextStep(job)));
}

export function showVerdicts(job) {
  const strip = byId("verdicts");
  const figure = () => job.report.qc.deviation && histogram(job.report.qc.deviation);
  const onclick = () => dialog("Verdicts", notices(job), figure()).classList.add("wide");
  fill(strip, notices(job), figure(), h("button", { onclick }, "Read why"));
  const fit = () => {
    strip.classList.remove("brief");
    // With no stain to look at, the reasons are the result.
    strip.classList.toggle("brief", strip.offsetHeight > (job.error ? 2.5 : 1) * MOST_SHARE * innerHeight);
  };
  fit();
  addEventListener("resize", fit);
}
