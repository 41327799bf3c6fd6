// The slides on their way to the service, one after another. One that needs an answer lets the others pass.

import { json, send } from "../api.js";
import { byId, fill, h } from "../dom.js";
import { bytes, decimal, timeLeft } from "../format.js";
import { session } from "../session.js";
import { persistently, uploadSlide } from "./upload.js";

const MPP = { field: "mpp", label: "Resolution in µm per pixel" };
const USUAL = "It is about 0.25 for a 40× scan and 0.5 for 20×.";
// What the service may ask about a slide that is already uploaded.
const QUESTIONS = {
  mpp_missing: { ...MPP, hint: `This file has no usable value. ${USUAL}` },
  mpp_out_of_range: { ...MPP, hint: `The value can't be right for a scan of tissue. ${USUAL}` },
  scene_ambiguous: { field: "scene", label: "Scene to stain, counting from 1" },
};

class Order {
  // The file's record, once it is uploaded.
  #slide = null;
  #stopper = new AbortController();
  #state = h(".stack");
  #button = h("button.quiet", { onclick: () => this.drop() }, "Cancel");

  constructor(queue, file, fields) {
    Object.assign(this, { queue, file, fields });
    const title = Object.values(fields.metadata).join(" · ");
    this.element = h("li", null,
      h(".body", null,
        h("strong", null, title || file.name),
        h("p.hint", null, [title && file.name, fields.stains.join(", "), fields.qc === "warn" && "doubtful stains too"]
          .filter(Boolean).join(" · ")),
        this.#state),
      h(".actions", null, this.#button));
  }

  wait() {
    fill(this.#state, h("p.hint", null, "Waiting for its turn"));
    this.queue.inTurn(() => this.#run());
  }

  drop() {
    this.#stopper.abort();
    // If this fails, the slide still goes when it expires.
    if (this.#slide) send(`v1/slides/${this.#slide.id}`, { method: "DELETE", keepalive: true }).catch(() => {});
    this.queue.remove(this);
  }

  async #run() {
    if (this.#stopper.signal.aborted) return;
    try {
      this.#slide ??= await this.#upload();
      if (this.#slide.info.mpp === null && this.fields.mpp === null) this.#ask(QUESTIONS.mpp_missing);
      else await this.#createJob();
    } catch (error) {
      if (error.status === 404 || error.status === 410) this.#slide = null;
      if (QUESTIONS[error.code]) this.#ask({ hint: error.message, ...QUESTIONS[error.code] });
      else fill(this.#state, h("p.failure", { role: "alert" }, error.message),
        !error.final && h("div", null, h("button", { onclick: () => this.wait() }, "Try again")));
      this.#button.textContent = "Dismiss";
    }
    this.#button.hidden = false;
  }

  #upload() {
    const { size } = this.file;
    const bar = h("progress", { max: size, value: 0, ariaLabel: "Upload" });
    const words = h("span.hint", null, "Uploading");
    fill(this.#state, h(".progress", null, bar, words));
    const began = performance.now();
    return uploadSlide(this.file, (sent) => {
      if (sent === null) {
        words.textContent = "The service doesn't answer. Trying again.";
        return;
      }
      const left = sent > 0 ? ` · ${timeLeft(((performance.now() - began) / 1000) * (size / sent - 1))}` : "";
      bar.value = sent;
      this.#button.hidden = sent === size;
      words.textContent = sent < size ? `Uploading ${bytes(sent)} of ${bytes(size)}${left}` : "Reading the slide";
    }, this.#stopper.signal);
  }

  #ask({ field, label, hint }) {
    const input = h("input", { inputMode: "decimal", required: true, pattern: "\\s*\\d*[.,]?\\d+\\s*", title: "A number" });
    const onsubmit = (event) => {
      event.preventDefault();
      this.fields = { ...this.fields, [field]: decimal(input.value) };
      this.wait();
    };
    fill(this.#state, h("form.question", { onsubmit, autocomplete: "off" },
      h("label.field", null, label, input), h("button.primary", { type: "submit" }, "Go on"), h("p.hint", null, hint)));
    // The next slide's accession may be half typed.
    if (!document.activeElement.matches("input:not([type]), [type=search]")) input.focus();
  }

  async #createJob() {
    this.#button.hidden = true;
    // An upload from here is for one job, so its id keeps a retry from making two.
    const request = { method: "POST", body: { ...this.fields, slide_id: this.#slide.id }, headers: { "Idempotency-Key": this.#slide.id } };
    await persistently(() => json("v1/jobs", request));
    this.queue.remove(this);
    this.queue.oncreated();
  }
}

export class UploadQueue {
  #orders = new Set();
  #last = Promise.resolve();
  #unsent = 0;

  constructor(oncreated) {
    this.oncreated = oncreated;
    addEventListener("beforeunload", (event) => this.#unsent > 0 && !session.ended && event.preventDefault());
    addEventListener("pagehide", () => this.#orders.forEach((order) => order.drop()));
  }

  add(file, fields) {
    const order = new Order(this, file, fields);
    this.#orders.add(order);
    byId("queue").append(order.element);
    order.wait();
  }

  remove(order) {
    this.#orders.delete(order);
    order.element.remove();
  }

  inTurn(work) {
    this.#unsent++;
    this.#last = this.#last.then(work).finally(() => this.#unsent--);
  }
}
