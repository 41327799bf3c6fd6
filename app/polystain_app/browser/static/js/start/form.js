// The form for new jobs. Submitting it turns each slide into an order that nothing typed later can change.

import { byId, h } from "../dom.js";
import { bytes, decimal } from "../format.js";

const sameFile = (one, other) => ["name", "size", "lastModified"].every((fact) => one[fact] === other[fact]);

export class JobForm {
  // Each has a file, and its own element and inputs.
  #drafts = [];

  // `send` gets a file and the fields of its job.
  constructor(send) {
    this.send = send;
    this.form = byId("new-job");
    this.form.onsubmit = (event) => {
      event.preventDefault();
      byId("problem").textContent = this.#submit() ?? "";
    };
    byId("file").onchange = ({ target }) => {
      this.#add([...target.files]);
      target.value = "";
    };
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
      if (![...items].some((item) => item.webkitGetAsEntry()?.isDirectory)) this.#add([...files]);
      else byId("problem").textContent = "Drop files, not a folder. A slide of several files goes as one ZIP.";
    });
  }

  #add(files) {
    const empty = files.filter((file) => !file.size);
    byId("problem").textContent = empty.map((file) => `${file.name} is empty.`).join(" ");
    for (const file of files) {
      if (empty.includes(file) || this.#drafts.some((draft) => sameFile(draft.file, file))) continue;
      const [accession, slide] = ["Optional", "Such as A1"].map((placeholder) => h("input", { placeholder, maxLength: 512 }));
      const draft = { file, accession, slide };
      const remove = { type: "button", ariaLabel: `Remove ${file.name}`, onclick: () => this.#remove(draft) };
      draft.element = h("li", null,
        h(".row", null, h("span", null, h("strong", null, file.name), " ", h("span.hint", null, bytes(file.size))),
          h("button.link.minor", remove, "Remove")),
        h("label.field", null, "Accession number", accession),
        h("label.field", null, "Slide label", slide));
      this.#drafts.push(draft);
      byId("drafts").append(draft.element);
    }
  }

  #remove(draft) {
    this.#drafts = this.#drafts.filter((each) => each !== draft);
    draft.element.remove();
  }

  // Returns what is wrong, if anything.
  #submit() {
    const fields = new FormData(this.form);
    const mpp = fields.get("mpp").trim() ? decimal(fields.get("mpp")) : null;
    const labels = this.#drafts.map((draft) => Object.fromEntries(
      ["accession", "slide"].map((name) => [name, draft[name].value.trim()]).filter(([, value]) => value)));
    const twice = labels.find((one, index) => one.accession &&
      labels.slice(0, index).some((other) => other.accession === one.accession && other.slide === one.slide));
    if (labels.length === 0) return "Choose a slide first.";
    if (!fields.has("stains")) return "Choose at least one stain.";
    if (Number.isNaN(mpp)) return "Give the resolution as a number, such as 0.25.";
    if (twice) return `Give the slides of ${twice.accession} labels that tell them apart.`;

    const common = {
      model: fields.get("model"),
      stains: fields.getAll("stains"),
      format: fields.get("format"),
      qc: fields.get("qc") ?? "reject",
      mpp,
    };
    [...this.#drafts].forEach((draft, index) => {
      this.send(draft.file, { ...common, metadata: labels[index] });
      this.#remove(draft);
    });
    // Overrides were meant for these slides only.
    this.form.elements.qc.checked = false;
    this.form.elements.mpp.value = "";
    return null;
  }
}
