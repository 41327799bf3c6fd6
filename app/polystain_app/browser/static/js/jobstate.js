// A job's state in words: what it is doing, or why it failed and what to do.

import { h } from "./dom.js";
import { percent, sentence, timeLeft } from "./format.js";

// For the errors whose own detail speaks to a programmer, or leaves the next step open.
const ADVICE = {
  mpp_missing: "Send the slide again and enter its µm/px.",
  qc_rejected: "To get the stains all the same, send the slide again with Options › Deliver doubtful stains.",
  source_unreachable: "Check the slide's address, then send the job again.",
  worker_lost: "Send the slide again. If it fails twice, give your administrator the job's id.",
  internal: "Give your administrator the job's id.",
};
const STAGES = {
  fetching: "Fetching the slide",
  checking: "Checking the slide",
  staining: "Staining",
  assembling: "Writing the results",
};

export const unfinished = (job) => job.status === "queued" || job.status === "running";

export const jobTitle = (job) => job.metadata.accession || `Job …${job.id.slice(-6)}`;

export const failure = ({ code, detail }) =>
  [sentence(detail.replace(/ Set qc to warn.*/, "")), ADVICE[code]].filter(Boolean).join(" ");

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
