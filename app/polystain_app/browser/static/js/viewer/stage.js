// The grid of panes, and all that they share: the camera, the maps, the flip, the crosshair and the marks.

import { fill, toast } from "../dom.js";
import { Camera } from "./camera.js";
import { CellMap } from "./cellmap.js";
import { Pane } from "./pane.js";

export const MOST_STAINS = 8;

export class Stage extends EventTarget {
  flipped = false;
  // The overlays' palette and opacity.
  look = null;
  // Lists of marked regions, by their owner.
  marks = {};
  // The crosshair, in a pane's own pixels.
  pointer = null;
  // While set, a drag calls it with the pane and two corners, and does not pan.
  ondraw = null;

  constructor(grid, result) {
    super();
    Object.assign(this, { grid, result });
    this.camera = new Camera(result);
    const repaint = () => this.open.forEach((pane) => pane.paint());
    const complain = (error) => toast(`A map did not load. ${error.message}`);
    this.maps = result.maps.map((map) => new CellMap(result, map, repaint, complain));
    // With no stain delivered, panes that all say "withheld" would only crowd out the H&E.
    const stains = result.report.stains.some((stain) => !stain.withheld) ? result.report.stains : [];
    this.panes = [null, ...stains].map((stain) => new Pane(this, stain));
    fill(grid, this.panes.map((pane) => pane.element));
    for (const pane of this.panes.slice(0, 1 + MOST_STAINS)) pane.open = true;

    this.camera.addEventListener("change", () => this.open.forEach((pane) => pane.picture.follow()));
    for (const { view } of this.panes) {
      view.addEventListener("pointermove", ({ clientX, clientY }) => {
        const { x, y } = view.getBoundingClientRect();
        this.point({ x: clientX - x, y: clientY - y });
      });
      view.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || this.point(null));
    }
    this.#arrange();
    this.changed();
    new ResizeObserver(() => this.#arrange()).observe(grid);
  }

  get open() {
    return this.panes.filter((pane) => pane.open);
  }

  // At least one pane stays, and at most eight stains are open.
  mayToggle(pane) {
    if (pane.open) return this.open.length > 1;
    return !pane.stain || this.open.filter((each) => each.stain).length < MOST_STAINS;
  }

  toggle(pane) {
    if (!this.mayToggle(pane)) return;
    pane.open = !pane.open;
    this.#arrange();
    this.changed();
  }

  flip() {
    this.flipped = !this.flipped;
    this.changed();
  }

  mark(owner, marks) {
    this.marks[owner] = marks;
    this.changed();
  }

  point(pointer) {
    this.pointer = pointer;
    this.grid.classList.toggle("pointing", Boolean(pointer));
    this.grid.style.setProperty("--x", `${pointer?.x}px`);
    this.grid.style.setProperty("--y", `${pointer?.y}px`);
    this.open.forEach((pane) => pane.read());
  }

  changed() {
    this.open.forEach((pane) => pane.refresh());
    this.dispatchEvent(new Event("change"));
  }

  // Whole pixels, so that every pane has exactly the same size.
  #arrange() {
    const gap = parseFloat(getComputedStyle(this.grid).columnGap);
    const count = this.open.length;
    const share = (side, parts) => Math.max(60, Math.floor((side + gap) / parts - gap));
    const layouts = this.open.map((_, index) => ({
      columns: index + 1,
      width: share(this.grid.clientWidth, index + 1),
      height: share(this.grid.clientHeight, Math.ceil(count / (index + 1))),
    }));
    const merit = ({ width, height }) => Math.min(width, height) * width * height;
    const best = layouts.reduce((one, other) => (merit(other) > merit(one) ? other : one));
    this.grid.style.gridTemplateColumns = `repeat(${best.columns}, ${best.width}px)`;
    this.grid.style.gridAutoRows = `${best.height}px`;
    const { clientWidth, clientHeight } = this.open[0].view;
    this.camera.update({ width: clientWidth, height: clientHeight });
  }
}
