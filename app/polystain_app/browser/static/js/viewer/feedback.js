// Notes on regions: the list, and the form for a new one.

import { json, save, send } from "../api.js";
import { byId, fill, h, reporting, submitting } from "../dom.js";
import { moment } from "../format.js";
import { scorePicker } from "../scores.js";
import { linkToken, session, storedKey } from "../session.js";
import { askForKey } from "../signin.js";
import { untilMended } from "../trouble.js";

const TAGS = {
  false_positive: "False positive",
  false_negative: "False negative",
  artefact: "Artefact",
  would_order_real_stain: "Would order the real stain",
};

export class Feedback {
  #notes = [];
  // The note being written: its id, its region, and whether the person has chosen what it is about.
  #draft = null;

  constructor(stage) {
    this.stage = stage;
    this.path = `${stage.result.path}/feedback`;
    this.form = byId("note-form");
    fill(byId("note-fields"),
      h("label.field", null, "About", h("select", { name: "stain" },
        stage.panes.map((pane) => h("option", { value: pane.stain?.name ?? "" }, pane.name)))),
      scorePicker("rating", "Rating"),
      h("fieldset", null, h("legend", null, "Tags"), Object.entries(TAGS).map(([value, words]) =>
        h("label.check", null, h("input", { type: "checkbox", name: "tags", value }), words))));
    this.form.onsubmit = submitting((fields) => this.#save(fields), byId("note-problem"));
    this.form.elements.stain.onchange = () => (this.#draft.chosen = true);
    byId("note-cancel").onclick = () => this.#discard();
    byId("export").onclick = reporting(() => save(`${this.path}.csv`, `feedback-${stage.result.job.id}.csv`));
  }

  async load() {
    this.#notes = (await untilMended("The notes did not load.", () => json(this.path))).data;
    this.#list();
  }

  // A new note starts with the middle of the view, so that the keyboard alone can pin a region.
  async begin() {
    if (!storedKey.get() && !(await askForKey())) return;
    const { camera, open } = this.stage;
    if (!this.#draft) {
      const reach = Math.min(camera.view.width, camera.view.height) / 5;
      const pane = open.find((each) => each.stain && each.element.contains(document.activeElement));
      this.#draft = { id: crypto.getRandomValues(new Uint32Array(4)).join("-"), region: null, chosen: false };
      this.#draw(pane ?? open.find((each) => each.file) ?? open[0],
        { x: camera.x - reach, y: camera.y - reach }, { x: camera.x + reach, y: camera.y + reach });
    }
    this.#showForm(true);
    this.form.elements.stain.focus();
  }

  // Keeps what was entered. Returns whether the form was open.
  putAside() {
    if (this.form.hidden) return false;
    const fields = new FormData(this.form);
    if (fields.has("rating") || fields.has("tags") || fields.get("comment")) this.#showForm(false);
    else this.#discard();
    return true;
  }

  #discard() {
    const author = this.form.elements.author.value;
    this.form.reset();
    this.form.elements.author.value = author;
    byId("note-problem").textContent = "";
    this.#draft = null;
    this.#showForm(false);
  }

  #showForm(open) {
    this.form.hidden = !open;
    this.stage.ondraw = open ? (...drawn) => this.#draw(...drawn) : null;
    byId("pin-words").textContent = this.#draft && !open ? "Go on with the note" : "Pin a region";
    this.#showRegion();
    if (open) this.form.scrollIntoView({ block: "nearest" });
    else byId("pin").focus();
  }

  #draw(pane, one, other) {
    const [x, y] = [Math.min(one.x, other.x), Math.min(one.y, other.y)];
    const region = this.stage.result.toSlide({ x, y, width: Math.abs(one.x - other.x), height: Math.abs(one.y - other.y) });
    if (region.width > 0 && region.height > 0) this.#draft.region = region;
    // The H&E is also where one outlines a remark about a stain.
    if (pane.stain && !this.#draft.chosen) this.form.elements.stain.value = pane.stain.name;
    this.#showRegion();
  }

  #showRegion() {
    const { result } = this.stage;
    const box = this.#draft?.region && result.fromSlide(this.#draft.region);
    byId("note-region").textContent = box
      ? `A region of ${Math.round(box.width * result.mpp)} × ${Math.round(box.height * result.mpp)} µm. Drag on a pane to outline another.`
      : "The whole slide. Drag on a pane to outline a region.";
    this.stage.mark("draft", box ? [{ box, kind: "draft" }] : []);
  }

  // A link only reads, so changes go with a key.
  async #change(path, options) {
    const credential = linkToken ? storedKey.get() : session.credential;
    try {
      await send(path, { ...options, credential });
    } catch (error) {
      if (linkToken && error.status === 401 && await askForKey()) return this.#change(path, options);
      throw linkToken && error.status === 404 ? new Error("The key in this browser is another project's, or the job is gone.") : error;
    }
    return undefined;
  }

  async #save(fields) {
    const body = {
      region: this.#draft.region,
      stain: fields.get("stain") || null,
      rating: +fields.get("rating") || null,
      tags: fields.getAll("tags"),
      comment: fields.get("comment"),
      author: fields.get("author"),
    };
    await this.#change(this.path, { method: "POST", body, headers: { "Idempotency-Key": this.#draft.id } });
    this.#discard();
    this.load();
  }

  async #remove(note, number) {
    if (!confirm(`Delete note ${number}?`)) return;
    await this.#change(`${this.path}/${note.id}`, { method: "DELETE" });
    await this.load();
    byId("pin").focus();
  }

  #list() {
    const { result, camera } = this.stage;
    const item = (note, index) => h("li", null,
      h(".row", null,
        h("button.link", { onclick: () => camera.show(note.region ? result.fromSlide(note.region) : camera.whole, 0.6) },
          `${index + 1}. ${note.stain ?? "H&E"}`, note.rating && `, ${note.rating} of 5`),
        storedKey.get() && h("button.link.minor",
          { ariaLabel: `Delete note ${index + 1}`, onclick: reporting(() => this.#remove(note, index + 1)) }, "Delete")),
      h(".tags", null, note.tags.map((tag) => h("span.badge", null, TAGS[tag]))),
      note.comment && h("p.comment", null, note.comment),
      h("p.hint", null, [note.author, moment(note.created_at)].filter(Boolean).join(" · ")));
    fill(byId("notes"), this.#notes.map(item));
    byId("no-notes").hidden = this.#notes.length > 0;
    byId("export").hidden = this.#notes.length === 0;
    this.stage.mark("notes", this.#notes.flatMap(({ region }, index) =>
      region ? { box: result.fromSlide(region), kind: "note", label: String(index + 1) } : []));
  }
}
