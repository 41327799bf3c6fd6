// The grid of panes, and all that they share: the camera, the maps, the flip, the crosshair and the marks.

import { fill } from "../dom.js";
import { Camera } from "./camera.js";
import { CellMap } from "./cellmap.js";
import { Pane } from "./pane.js";

const MOST_PANES = 9;
// A smaller pane has no room for its name, its warning and its scale bar.
const [LEAST_WIDTH, LEAST_HEIGHT] = [236, 190];

export class Stage extends EventTarget {
  flipped = false;
  // The overlays' palette and opacity.
  look = {};
  // Lists of marked regions, by their owner.
  marks = {};
  // The crosshair, in a pane's own pixels.
  pointer = null;
  // While set, a drag calls it with the pane and two corners, and does not pan.
  ondraw = null;
  // The panes to show, as far as they fit; the one that matters most comes first.
  #wanted;

  constructor(grid, result) {
    super();
    Object.assign(this, { grid, result });
    this.camera = new Camera(result);
    const repaint = () => this.open.forEach((pane) => pane.paint());
    this.maps = result.maps.map((map) => new CellMap(result, map, repaint));
    // With no stain delivered, panes that all say "withheld" would only crowd out the H&E.
    const stains = result.report.stains.some((stain) => !stain.withheld) ? result.report.stains : [];
    this.panes = [...(result.he ? [null] : []), ...stains.filter((stain) => result.he || !stain.withheld)]
      .map((stain) => new Pane(this, stain));
    fill(grid, this.panes.map((pane) => pane.element));
    this.#wanted = this.panes.toSorted((one, other) => Boolean(one.stain?.withheld) - Boolean(other.stain?.withheld));

    this.camera.addEventListener("change", () => this.open.forEach((pane) => pane.picture.follow()));
    for (const { view } of this.panes) {
      const follow = ({ clientX, clientY }) => {
        const { x, y } = view.getBoundingClientRect();
        this.point({ x: clientX - x, y: clientY - y });
      };
      for (const gesture of ["pointermove", "pointerdown"]) view.addEventListener(gesture, follow, { capture: true });
      view.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || this.point(null));
    }
    new ResizeObserver(() => this.arrange()).observe(grid);
  }

  get open() {
    return this.panes.filter((pane) => pane.open);
  }

  // At least one pane stays. If there is no room for another, a stain makes way; the H&E is the last to go.
  toggle(pane) {
    const others = this.#wanted.filter((each) => each.open && each !== pane);
    if (!pane.open) this.arrange([pane, ...others.toSorted((one, other) => Boolean(one.stain) - Boolean(other.stain))]);
    else if (others.length > 0) this.arrange(others);
  }

  flip() {
    this.flipped = !this.flipped && Boolean(this.result.he);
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

  // In whole pixels, so that every pane has exactly the same size.
  arrange(wanted = this.#wanted) {
    this.#wanted = wanted;
    const { clientWidth, clientHeight } = this.grid;
    if (!clientWidth) return;
    const gap = parseFloat(getComputedStyle(this.grid).columnGap);
    const share = (side, parts) => Math.floor((side + gap) / parts - gap);
    const fitting = (side, least) => Math.max(1, Math.floor((side + gap) / (least + gap)));
    const [across, down] = [fitting(clientWidth, LEAST_WIDTH), fitting(clientHeight, LEAST_HEIGHT)];
    const shown = wanted.slice(0, Math.min(MOST_PANES, across * down));
    const layouts = shown
      .map((_, index) => ({ columns: index + 1, rows: Math.ceil(shown.length / (index + 1)) }))
      .filter(({ columns, rows }) => columns <= across && rows <= down)
      .map(({ columns, rows }) => ({ columns, width: share(clientWidth, columns), height: share(clientHeight, rows) }));
    const merit = ({ width, height }) => Math.min(width, height) * width * height;
    const best = layouts.reduce((one, other) => (merit(other) > merit(one) ? other : one));
    this.grid.style.gridTemplateColumns = `repeat(${best.columns}, ${best.width}px)`;
    this.grid.style.gridAutoRows = `${best.height}px`;
    for (const pane of this.panes) if (pane.open !== shown.includes(pane)) pane.open = !pane.open;
    this.camera.update({ width: this.open[0].view.clientWidth, height: this.open[0].view.clientHeight });
    this.changed();
  }
}
