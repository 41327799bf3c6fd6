// Stepping through the doubtful regions of the open stains, worst first: by their area, and by how far confidence falls.

import { json } from "../api.js";
import { byId } from "../dom.js";

async function fetchDoubts(result) {
  const { features } = await json(result.filePath(result.file("regions")));
  const weight = ({ area_mm2: area = 1, confidence }) => area * (1 - confidence);
  return features.map(({ geometry, properties }) => {
    const rings = geometry.coordinates.map((ring) => ring.map(([x, y]) => result.fromSlide({ x, y })));
    const [across, down] = ["x", "y"].map((axis) => rings[0].map((point) => point[axis]));
    const [x, y] = [Math.min(...across), Math.min(...down)];
    const box = { x, y, width: Math.max(...across) - x, height: Math.max(...down) - y };
    return { box, rings, stain: properties.metadata.stain, ...properties.measurements };
  }).sort((one, other) => weight(other) - weight(one));
}

export class Doubts {
  #all;
  #current;

  constructor(stage) {
    this.stage = stage;
  }

  // By 1 to the next region, and by -1 to the one before.
  async step(step) {
    const { result, camera, panes, open } = this.stage;
    if (!result.file("regions")) return this.#show("This job has no confidence maps.");
    if (!this.#all) {
      const fetched = await fetchDoubts(result);
      this.#all ??= fetched; // a second press may have been answered first
    }
    const closed = panes.filter((pane) => pane.file && !pane.open).map((pane) => pane.name);
    const doubts = this.#all.filter(({ stain }) => !(open.some((pane) => pane.file) && closed.includes(stain)));
    const last = doubts.indexOf(this.#current);
    const doubt = doubts.at(last < 0 ? 0 : (last + step) % doubts.length);
    if (!doubt) return this.#show("No region stands out as doubtful.");
    const label = `${doubt.stain}, mean ${doubt.confidence.toFixed(2)}`;
    this.#show(`${doubts.indexOf(doubt) + 1} of ${doubts.length}: ${label}`, doubt, label);
    return camera.show(doubt.box, 0.6);
  }

  clear() {
    this.#show("");
  }

  #show(words, doubt, label) {
    this.#current = doubt;
    byId("doubt-status").value = words;
    byId("doubt-back").hidden = byId("doubt-clear").hidden = !doubt;
    this.stage.mark("doubt", doubt ? [{ ...doubt, kind: "doubt", label }] : []);
  }
}
