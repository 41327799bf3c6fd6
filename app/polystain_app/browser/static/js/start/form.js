// The form for a new job: the slide goes up when it is submitted, and only once if µm/px must be asked for.

import { json, send } from "../api.js";
import { byId, fill, h, submitting } from "../dom.js";
import { bytes, timeLeft } from "../format.js";
import { persistently, uploadSlide } from "./upload.js";

export class JobForm {
  #file = null;
  // The file's record, once it is uploaded and until it has a job.
  #slide = null;
  #busy = false;
  #prompt = [byId("file-name").textContent, byId("file-facts").textContent];

  constructor(oncreated) {
    this.oncreated = oncreated;
    this.form = byId("new-job");
    this.form.onsubmit = submitting(() => this.#submit());
    byId("file").onchange = ({ target }) => target.files.length > 0 && this.#choose(target.files[0]);
    // Anywhere on the page: a file that misses its target would otherwise replace the page.
    addEventListener("dragover", (event) => {
      event.preventDefault();
      byId("drop").classList.add("over");
    });
    addEventListener("dragleave", () => byId("drop").classList.remove("over"));
    addEventListener("drop", (event) => {
      event.preventDefault();
      byId("drop").classList.remove("over");
      const { files, items } = event.dataTransfer;
      if (files.length === 0 || this.#busy) return;
      if (files.length === 1 && !items[0].webkitGetAsEntry()?.isDirectory) this.#choose(files[0]);
      else this.#complain("Drop one slide at a time. A slide of several files goes as one ZIP.");
    });
    addEventListener("beforeunload", (event) => this.#busy && event.preventDefault());
    addEventListener("pagehide", () => this.#choose(null));
  }

  #complain(words) {
    byId("problem").textContent = words;
  }

  #choose(file) {
    // If this fails, the slide still goes when it expires.
    if (this.#slide) send(`v1/slides/${this.#slide.id}`, { method: "DELETE", keepalive: true }).catch(() => {});
    this.#slide = null;
    this.#file = file;
    [byId("file-name").textContent, byId("file-facts").textContent] = file ? [file.name, bytes(file.size)] : this.#prompt;
    byId("drop").classList.toggle("filled", Boolean(file));
    byId("file").value = "";
    this.form.elements.mpp.value = "";
    this.#askForMpp(false);
    this.#complain("");
  }

  #askForMpp(asking) {
    byId("mpp-field").hidden = this.form.elements.mpp.disabled = !asking;
    if (asking) this.form.elements.mpp.focus();
  }

  async #submit() {
    this.#complain("");
    if (!this.#file?.size) return this.#complain(this.#file ? "This file is empty." : "Choose a slide first.");
    if (!new FormData(this.form).has("stains")) return this.#complain("Choose at least one stain.");
    this.#busy = byId("file").disabled = true;
    try {
      this.#slide ??= await this.#upload();
      if (this.#slide.info.mpp === null && !this.form.elements.mpp.value) this.#askForMpp(true);
      else await this.#createJob();
    } catch (error) {
      if (error.code === "mpp_out_of_range") this.#askForMpp(true);
      if (error.status === 404 || error.status === 410) this.#slide = null;
      if (error.name !== "AbortError") this.#complain(error.message);
    } finally {
      this.#busy = byId("file").disabled = false;
      fill(byId("upload"));
    }
    return undefined;
  }

  async #upload() {
    const { size } = this.#file;
    const stopper = new AbortController();
    const bar = h("progress", { max: size, value: 0, ariaLabel: "Upload" });
    const words = h("span.hint", null, "Uploading");
    const cancel = h("button.link.minor", { type: "button", onclick: () => stopper.abort() }, "Cancel");
    fill(byId("upload"), h(".progress", null, bar, h(".row", null, words, cancel)));
    const began = performance.now();
    return uploadSlide(this.#file, (sent) => {
      const left = sent > 0 ? ` · ${timeLeft(((performance.now() - began) / 1000) * (size / sent - 1))}` : "";
      bar.value = sent;
      cancel.hidden = sent === size;
      words.textContent = sent < size ? `Uploading ${bytes(sent)} of ${bytes(size)}${left}` : "Reading the slide";
    }, stopper.signal);
  }

  async #createJob() {
    const fields = new FormData(this.form);
    const accession = fields.get("accession").trim();
    const body = {
      slide_id: this.#slide.id,
      model: fields.get("model"),
      stains: fields.getAll("stains"),
      mpp: fields.has("mpp") ? +fields.get("mpp") : null,
      format: fields.get("format"),
      qc: fields.get("qc") ?? "reject",
      metadata: accession ? { accession } : {},
    };
    // An upload from here is for one job, so its id keeps a retry from making two.
    const headers = { "Idempotency-Key": this.#slide.id };
    await persistently(() => json("v1/jobs", { method: "POST", body, headers }));
    this.#slide = null;
    this.#choose(null);
    // Neither an accession nor an override of QC may carry over to the next slide.
    this.form.elements.accession.value = "";
    this.form.elements.qc.checked = false;
    this.oncreated();
  }
}
