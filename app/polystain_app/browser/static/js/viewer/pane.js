// One pane: the H&E or a stain, with its label, its overlay, a scale bar and the crosshair.

import { fill, h } from "../dom.js";
import { doubtAbout } from "../jobstate.js";
import { trouble } from "../trouble.js";
import { mapName } from "./legend.js";
import { drawMap, drawMark, hatchAll, hatchNotStained } from "./painting.js";
import { Picture } from "./picture.js";
import { GLASS, NOT_STAINED, valueOf } from "./scales.js";

const LONGEST_BAR_PX = 120;

export class Pane {
  // `stain` is the stain's report, or null for the H&E.
  constructor(stage, stain) {
    Object.assign(this, { stage, stain });
    this.name = stain?.name ?? "H&E";
    this.file = stain && stage.result.file("stain", stain.name);
    this.maps = stage.maps.filter((map) => !stain || map.stain === stain.name);

    this.label = h("h2");
    this.choice = h("select", { ariaLabel: `Overlay on ${this.name}`, onchange: () => stage.changed() },
      h("option", { value: "" }, "No overlay"),
      this.maps.map((map, index) => h("option", { value: index }, mapName(map, !stain))));
    this.surface = h(".surface");
    this.canvas = h("canvas.overlay");
    this.bar = h(".scalebar");
    this.readout = h(".readout");
    this.flag = h(".flag");
    this.doubt = stain && doubtAbout(stain, stage.result.report.qc);
    this.withheld = h(".withheld", null, h("strong", null, `${this.name} was withheld`), this.doubt && `Cause: ${this.doubt}.`);
    this.view = h(".view", null, this.surface, this.canvas, h(".crosshair"), this.bar,
      h(".labels", null, this.flag, this.readout), this.withheld);
    this.element = h("section.pane", { "data-pane": this.name, ariaLabel: this.name, hidden: true },
      h("header", null, this.label, this.maps.length > 0 && this.choice), this.view);
  }

  get map() {
    return this.maps[this.choice.value];
  }

  set map(map) {
    this.choice.value = map ? this.maps.indexOf(map) : "";
  }

  get open() {
    return !this.element.hidden;
  }

  // A closed pane has no viewer, so it fetches nothing.
  set open(open) {
    this.element.hidden = !open;
    this.picture?.viewer.destroy();
    this.picture = null;
    this.incomplete = false;
    trouble(this);
    if (!open) return;
    const { result, camera } = this.stage;
    this.picture = new Picture(this.surface, result, camera, [this.file, result.he].filter(Boolean));
    const { viewer } = this.picture;
    viewer.canvas.ariaLabel = `${this.name} picture. Arrow keys pan; plus and minus zoom.`;
    viewer.canvas.role = "img";
    viewer.addHandler("update-viewport", () => this.paint());
    viewer.addHandler("tile-load-failed", ({ maxReached }) => {
      if (!maxReached || viewer !== this.picture?.viewer) return;
      this.incomplete = true;
      trouble(this, "Part of a picture did not load. Trying again.");
    });
    viewer.addHandler("canvas-press", ({ position }) => (this.pressed = camera.fromScreen(position)));
    viewer.addHandler("canvas-drag", (event) => {
      event.preventDefaultAction = Boolean(this.stage.ondraw);
      this.stage.ondraw?.(this, this.pressed, camera.fromScreen(event.position));
    });
    viewer.addHandler("canvas-drag-end", (event) => (event.preventDefaultAction = Boolean(this.stage.ondraw)));
  }

  // OpenSeadragon never asks again for a tile that it has given up on.
  mend() {
    if (!this.incomplete) return;
    this.open = true;
    this.refresh();
  }

  // After a change of flip, overlay or marks.
  refresh() {
    const real = !this.stain || this.stage.flipped;
    const [kind, badge] = real ? ["real", "SCAN"] : this.file ? ["virtual", "VIRTUAL"] : ["alarm", "WITHHELD"];
    fill(this.label, h(`span.badge.${kind}`, null, badge), h("span.name", null, real ? "H&E" : this.name));
    const warning = real ? this.stain && `In place of ${this.name}` : this.file && this.doubt && `May be wrong: ${this.doubt}`;
    this.flag.textContent = warning || "";
    // Where a scale has colours that stains have too, the picture gives up its own.
    this.surface.classList.toggle("grey", Boolean(this.map && this.map.measure !== "positive" && this.stage.look.grey));
    this.withheld.hidden = real || Boolean(this.file);
    this.picture.show(real && this.file ? 1 : 0);
    this.paint();
  }

  paint() {
    const { camera, maps, marks, look } = this.stage;
    // Setting the size also clears the canvas.
    this.canvas.width = camera.width * devicePixelRatio;
    this.canvas.height = camera.height * devicePixelRatio;
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    // Every one-band map of a job marks the same cells as not stained.
    const coverage = maps.find((map) => !map.coloured && map.measure !== "positive");
    if (!this.withheld.hidden) hatchAll(context, camera);
    else if (coverage) hatchNotStained(context, camera, coverage);
    if (this.map) drawMap(context, camera, this.map, look);
    for (const mark of Object.values(marks).flat()) drawMark(context, camera, mark);
    this.#drawScaleBar();
    this.read();
  }

  // The overlay's value under the crosshair.
  read() {
    const { camera, pointer } = this.stage;
    const { map } = this;
    const level = pointer && map?.levelAt(camera, camera.fromScreen(pointer));
    const value = map?.measure === "positive"
      ? (level > 127 ? "yes" : "no")
      : { [GLASS]: "no tissue", [NOT_STAINED]: "not stained" }[level] ?? valueOf(level).toFixed(2);
    const words = map?.lacks(camera) ?? (level != null && value);
    this.readout.textContent = words ? `${mapName(map, !this.stain)}: ${words}` : "";
  }

  #drawScaleBar() {
    const micronsPerPx = this.stage.result.mpp / this.stage.camera.scale;
    const most = LONGEST_BAR_PX * micronsPerPx;
    const decade = 10 ** Math.floor(Math.log10(most));
    const microns = decade * [5, 2, 1].find((step) => step * decade <= most);
    this.bar.style.width = `${microns / micronsPerPx}px`;
    this.bar.textContent = microns < 1000 ? `${microns} µm` : `${microns / 1000} mm`;
  }
}
