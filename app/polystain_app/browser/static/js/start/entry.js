// One job in the list.

import { address, blobAddress, send } from "../api.js";
import { fill, h, reporting } from "../dom.js";
import { moment } from "../format.js";
import { failure, jobProgress, jobTitle, unfinished } from "../jobstate.js";

const STATUSES = {
  queued: ["", "Queued"],
  running: [".busy", "Running"],
  succeeded: [".good", "Ready"],
  failed: [".alarm", "Failed"],
  canceled: ["", "Canceled"],
};
// The Deep Zoom level that is at most 128 px across.
const THUMBNAIL_LEVEL = 7;

function warnings({ qc, stains }) {
  return [
    qc.verdict !== "pass" && h("span.badge.warning", null, qc.verdict === "warn" ? "QC warning" : "QC failed"),
    stains.map(({ name, withheld, verdict }) => (withheld
      ? h("span.badge.alarm", null, `${name} withheld`)
      : verdict === "unfamiliar" && h("span.badge.warning", null, `${name}: unfamiliar tissue`))),
  ];
}

export class Entry {
  #state = null;
  #thumbnail = h(".thumbnail");
  #body = h(".body");
  #actions = h(".actions");
  #progress = h("div");
  element = h("li", null, this.#thumbnail, this.#body, this.#actions);

  constructor(onchange) {
    this.onchange = onchange;
  }

  // Only a new status rebuilds the entry, so that polling never takes the keyboard's focus away.
  update(job) {
    this.job = job;
    if (unfinished(job)) fill(this.#progress, jobProgress(job));
    if (job.status === this.#state) return;
    this.#state = job.status;
    const [tone, status] = STATUSES[job.status];
    const title = jobTitle(job);
    const href = address(`view/${job.id}`);
    fill(this.#body,
      h(".heading", null, h("strong", null, title), h(`span.badge${tone}`, null, status),
        job.status === "succeeded" && warnings(job.report)),
      h("p.hint", null, `${job.stains.join(", ")} · ${job.model} · ${moment(job.created_at)}`),
      unfinished(job) && this.#progress,
      job.error && h("p.failure", null, failure(job.error)));
    const action = unfinished(job) ? "Cancel" : "Delete";
    fill(this.#actions,
      job.report && h("a", { href, ariaLabel: `Open ${title}` }, "Open"),
      h("button.quiet", { ariaLabel: `${action} ${title}`, onclick: reporting(() => this.#end()) }, action));
    if (job.report) {
      blobAddress(`v1/jobs/${job.id}/layers/HE_files/${THUMBNAIL_LEVEL}/0_0.jpeg`)
        .then((src) => fill(this.#thumbnail, h("img", { src, alt: "", onload: () => URL.revokeObjectURL(src) })))
        .catch(() => {}); // the entry is complete without its picture
    }
  }

  async #end() {
    const { job } = this;
    if (unfinished(job)) {
      if (!confirm(`Cancel ${jobTitle(job)}?`)) return;
      await send(`v1/jobs/${job.id}/cancel`, { method: "POST" });
    } else {
      if (!confirm(`Delete ${jobTitle(job)}, with its results and feedback? This can't be undone.`)) return;
      await send(`v1/jobs/${job.id}`, { method: "DELETE" });
    }
    this.onchange();
  }
}
