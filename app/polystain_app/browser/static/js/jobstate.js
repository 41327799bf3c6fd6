// A job's state in words: what it is doing, or why it failed and what to do.

import { h } from "./dom.js";
import { percent, sentence, timeLeft } from "./format.js";

const TELL = "If it fails again, give your administrator the job's id.";
// For the errors whose own detail speaks to a programmer, or leaves the next step open.
const ADVICE = {
  mpp_missing: "Send the slide again and enter its µm/px.",
  no_tissue: "Check that this is the right file, and that the scan shows the tissue.",
  source_unreachable: "Check the slide's address, then send the job again.",
  worker_lost: `Send the slide again. ${TELL}`,
  worker_disk_full: "Tell your administrator.",
  model_unavailable: TELL,
  internal: `Send the slide again. ${TELL}`,
};
const OVERRIDE = "To see the stains all the same, send the slide again with Options › Deliver doubtful stains.";
const CAUSES = { tissue: "unfamiliar tissue", colour: "unusual colour", scale: "wrong scale", qc: "failed QC", model: "unreliable model" };
const STAGES = {
  fetching: "Fetching the slide",
  checking: "Checking the slide",
  staining: "Staining",
  assembling: "Writing the results",
};

export const unfinished = (job) => job.status === "queued" || job.status === "running";

export const shortId = (job) => `…${job.id.slice(-6)}`;

export function jobTitle(job) {
  const { accession, slide } = job.metadata;
  return [accession || `Job ${shortId(job)}`, slide].filter(Boolean).join(" · ");
}

// Why a stain is not to be trusted, in two words. Null if nothing speaks against it.
export function doubtAbout({ verdict, cause }, qc) {
  if (verdict === "ok" || verdict === "unchecked") return null;
  return CAUSES[cause ?? (qc.verdict === "fail" ? "qc" : "tissue")];
}

// A slide that failed QC is not worth overriding: its reasons say what to do.
export function nextStep({ error, report, local }) {
  if (error.code !== "qc_rejected") return ADVICE[error.code];
  if (report?.qc.verdict === "fail") return "Mend that, and send the slide again.";
  return local ? "To see the stains all the same, run the slide again with --qc warn." : OVERRIDE;
}

export const failure = (job) =>
  [sentence(job.error.detail.replace(/ Set qc to warn.*/, "")), nextStep(job)].filter(Boolean).join(" ");

// As badges.
export function warnings({ qc, stains }) {
  return [
    qc.verdict !== "pass" && h("span.badge.warning", null, qc.verdict === "warn" ? "QC warning" : "QC failed"),
    stains.map((stain) => (stain.withheld
      ? h("span.badge.alarm", null, `${stain.name} withheld`)
      : doubtAbout(stain, qc) && h("span.badge.warning", null, `${stain.name}: ${doubtAbout(stain, qc)}`))),
  ];
}

// What stands for the progress while the service doesn't answer.
export const noProgress = () => h("p.hint", null, "Its progress is not known at present.");

export function jobProgress(job) {
  const queued = job.status === "queued";
  const words = [
    queued ? "Waiting" : `${STAGES[job.stage] ?? "Working"}, ${percent(job.progress)}`,
    queued && job.queue_position != null && `place ${job.queue_position} in the queue`,
    job.eta_seconds != null && timeLeft(job.eta_seconds),
  ];
  return h(".progress", null,
    h("progress", { value: job.progress, ariaLabel: "Progress" }),
    h("span.hint", null, words.filter(Boolean).join(" · ")));
}
