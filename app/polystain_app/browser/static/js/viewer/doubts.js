// Stepping through the doubtful regions of the open stains, from the lowest confidence up.

import { json } from "../api.js";
import { byId } from "../dom.js";

async function fetchDoubts(result) {
  const { features } = await json(result.filePath(result.file("regions")));
  return features.map(({ geometry, properties }) => {
    const [[x, y], , [right, bottom]] = geometry.coordinates[0];
    const box = result.fromSlide({ x, y, width: right - x, height: bottom - y });
    return { box, stain: properties.metadata.stain, confidence: properties.measurements.confidence };
  }).sort((one, other) => one.confidence - other.confidence);
}

// Returns a function that takes 1 for the next region and -1 for the one before.
export function setUpDoubts(stage) {
  const { result, camera } = stage;
  const status = byId("doubt-status");
  let all, current;
  return async (step) => {
    if (!result.file("regions")) {
      status.value = "This job has no confidence maps.";
      return;
    }
    if (!all) {
      const fetched = await fetchDoubts(result);
      all ??= fetched; // a second press may have been answered first
    }
    const closed = stage.panes.filter((pane) => pane.file && !pane.open).map((pane) => pane.name);
    const doubts = stage.open.some((pane) => pane.file) ? all.filter(({ stain }) => !closed.includes(stain)) : all;
    const last = doubts.indexOf(current);
    current = doubts.at(last < 0 ? 0 : (last + step) % doubts.length);
    if (!current) {
      status.value = "No region averages a confidence under 0.5.";
      return;
    }
    const label = `${current.stain}, confidence ${current.confidence.toFixed(2)}`;
    status.value = `${doubts.indexOf(current) + 1} of ${doubts.length}: ${label}`;
    camera.show(current.box, 0.6);
    stage.mark("doubt", [{ box: current.box, kind: "doubt", label }]);
  };
}
