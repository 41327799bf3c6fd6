// One job in the list.

import { address, blobAddress, send } from "../api.js";
import { dialog, fill, h, reporting, submitting } from "../dom.js";
import { moment } from "../format.js";
import { failure, jobProgress, jobTitle, noProgress, shortId, unfinished, warnings } from "../jobstate.js";

const STATUSES = {
  queued: ["", "Queued"],
  running: [".busy", "Running"],
  succeeded: [".good", "Ready"],
  failed: [".alarm", "Failed"],
  canceled: ["", "Canceled"],
};
// The Deep Zoom level that is at most 128 px across.
const THUMBNAIL_LEVEL = 7;

// Leaving the page would end its uploads.
const spareUploads = ({ target }) => {
  target.target = document.querySelector("#queue li, #drafts li") ? "_blank" : "";
};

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

  // Only a new status or title rebuilds the entry, so that polling never takes the keyboard's focus away.
  update(job) {
    this.job = job;
    if (unfinished(job)) fill(this.#progress, jobProgress(job));
    const title = jobTitle(job);
    if (this.#state === `${job.status} ${title}`) return;
    this.#state = `${job.status} ${title}`;
    const [tone, status] = job.error?.code === "qc_rejected" ? [".alarm", "Withheld"] : STATUSES[job.status];
    const href = address(`view/${job.id}`);
    fill(this.#body,
      h(".heading", null, h("strong", null, title), h(`span.badge${tone}`, null, status),
        job.status === "succeeded" && warnings(job.report)),
      h("p.hint", null, `${job.stains.join(", ")} · ${job.model} · ${moment(job.created_at)} · ${shortId(job)}`),
      unfinished(job) && this.#progress,
      job.error && h("p.failure", null, failure(job)));
    const action = unfinished(job) ? "Cancel" : "Delete";
    fill(this.#actions,
      job.report && h("a", { href, onclick: spareUploads, ariaLabel: `Open ${title}` }, "Open"),
      h("button.quiet", { ariaLabel: `Correct ${title}`, onclick: () => this.#correct() }, "Correct"),
      h("button.quiet", { ariaLabel: `${action} ${title}`, onclick: reporting(() => this.#end()) }, action));
    if (job.report) {
      blobAddress(`v1/jobs/${job.id}/layers/HE_files/${THUMBNAIL_LEVEL}/0_0.jpeg`)
        .then((src) => fill(this.#thumbnail, h("img", { src, alt: "", onload: () => URL.revokeObjectURL(src) })))
        .catch(() => {}); // the entry is complete without its picture
    }
  }

  outdate() {
    fill(this.#progress, noProgress());
  }

  #correct() {
    const { job } = this;
    const problem = h("p.problem", { role: "alert" });
    const field = (name, label) => h("label.field", null, label, h("input", { name, value: job.metadata[name] ?? "", maxLength: 512 }));
    const onsubmit = submitting(async (fields) => {
      const metadata = Object.fromEntries([...fields].map(([name, value]) => [name, value.trim() || null]));
      await send(`v1/jobs/${job.id}`, { method: "PATCH", body: { metadata } });
      box.close();
      this.onchange();
    }, problem);
    const box = dialog(`Correct ${jobTitle(job)}`, h("form.stack", { onsubmit, autocomplete: "off" },
      field("accession", "Accession number"), field("slide", "Slide label"),
      h("p.hint", null, "The audit record notes the correction."), problem,
      h("button.primary", { type: "submit" }, "Save")));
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
