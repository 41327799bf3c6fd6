// Notes on regions: the list, and the form for a new one.

import { apiKey, json, save, send } from "../api.js";
import { byId, fill, h, reporting, submitting } from "../dom.js";
import { moment } from "../format.js";
import { scorePicker } from "../scores.js";
import { askForKey } from "../signin.js";

const TAGS = {
  false_positive: "False positive",
  false_negative: "False negative",
  artefact: "Artefact",
  would_order_real_stain: "Would order the real stain",
};

export class Feedback {
  #notes = [];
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
    this.form.onsubmit = submitting((fields) => this.#save(fields));
    byId("note-cancel").onclick = () => this.cancel();
    byId("export").onclick = reporting(() => save(`${this.path}.csv`, `feedback-${stage.result.job.id}.csv`));
  }

  async load() {
    this.#notes = (await json(this.path)).data;
    this.#list();
  }

  // Starts with the middle of the view, so that the keyboard alone can pin a region.
  async begin() {
    if (!apiKey.get() && !(await askForKey())) return;
    const { camera, open } = this.stage;
    const reach = Math.min(camera.view.width, camera.view.height) / 5;
    const pane = open.find((each) => each.stain && each.element.contains(document.activeElement));
    this.stage.ondraw = (...drawn) => this.#draw(...drawn);
    this.#draw(pane ?? open.find((each) => each.file) ?? open[0],
      { x: camera.x - reach, y: camera.y - reach }, { x: camera.x + reach, y: camera.y + reach });
    this.form.hidden = false;
    this.form.scrollIntoView({ block: "nearest" });
    this.form.elements.stain.focus();
  }

  cancel() {
    if (this.form.hidden) return;
    const author = this.form.elements.author.value;
    this.form.reset();
    this.form.elements.author.value = author;
    this.form.hidden = true;
    this.stage.ondraw = null;
    this.stage.mark("draft", []);
    byId("pin").focus();
  }

  #draw(pane, one, other) {
    const { result } = this.stage;
    const [x, y] = [Math.min(one.x, other.x), Math.min(one.y, other.y)];
    const region = result.toSlide({ x, y, width: Math.abs(one.x - other.x), height: Math.abs(one.y - other.y) });
    if (region.width === 0 || region.height === 0) return;
    this.#draft = region;
    // The H&E is also where one outlines a remark about a stain.
    if (pane.stain || this.form.hidden) this.form.elements.stain.value = pane.stain?.name ?? "";
    this.stage.mark("draft", [{ box: result.fromSlide(region), kind: "draft" }]);
  }

  // A link only reads, so changes go with the key.
  async #change(path, options) {
    try {
      await send(path, { ...options, credential: apiKey.get() });
    } catch (error) {
      if (error.status === 401 && await askForKey()) return this.#change(path, options);
      throw error;
    }
  }

  async #save(fields) {
    const body = {
      region: this.#draft,
      stain: fields.get("stain") || null,
      rating: +fields.get("rating") || null,
      tags: fields.getAll("tags"),
      comment: fields.get("comment"),
      author: fields.get("author"),
    };
    await this.#change(this.path, { method: "POST", body });
    this.cancel();
    await this.load();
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
        apiKey.get() && h("button.link.minor",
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
