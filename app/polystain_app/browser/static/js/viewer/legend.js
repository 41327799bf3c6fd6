// The overlay's controls, and the legend that says what its colours mean.

import { byId, fill, h } from "../dom.js";
import { gradient, palette } from "./scales.js";

const MEASURES = {
  confidence: {
    name: "Confidence",
    meaning: "The model's estimate that the virtual stain is right here. High confidence is no proof.",
  },
  realism: {
    name: "Realism",
    meaning: "How much the picture looks like a real slide. A wrong stain can look entirely real.",
  },
  quality: {
    name: "Scan quality",
    meaning: "Under 0.5, the H&E is flagged for blur, ink, folds or the like.",
  },
};

export function mapName({ stain, measure }, withStain) {
  if (withStain && stain) return `${stain} ${measure}`;
  return !stain && measure === "realism" ? "H&E realism" : MEASURES[measure].name;
}

// Returns a function that steps to the next overlay.
export function setUpOverlays(stage) {
  const form = byId("overlay");
  // Each pane's own map. Beside the stains' confidence, the H&E shows its quality.
  const ownMap = (pane, measure) => pane.maps.find((map) =>
    map.stain === (pane.stain?.name ?? null) && map.measure === (measure === "confidence" && !pane.stain ? "quality" : measure));
  const offered = ["none", "confidence", "realism"]
    .filter((measure) => measure === "none" || stage.panes.some((pane) => ownMap(pane, measure)));
  const current = () => offered.find((measure) => stage.open.every((pane) => pane.map === ownMap(pane, measure)));
  const choose = (measure) => {
    for (const pane of stage.panes) pane.map = ownMap(pane, measure);
    stage.changed();
  };
  const restyle = () => {
    const { opacity, threshold, scale } = form.elements;
    stage.look = { opacity: +opacity.value, palette: palette(scale.value, +threshold.value) };
    byId("opacity-value").value = `${Math.round(100 * opacity.value)}%`;
    byId("threshold-value").value = (+threshold.value).toFixed(2);
    byId("ramp").style.backgroundImage = gradient(scale.value);
    byId("ramp").style.setProperty("--hidden", `${100 - 100 * threshold.value}%`);
    stage.changed();
  };

  for (const radio of form.elements.measure) radio.disabled = !offered.includes(radio.value);
  form.oninput = ({ target }) => (target.name === "measure" ? choose(target.value) : restyle());
  stage.addEventListener("change", () => {
    const measures = new Set(stage.open.map((pane) => pane.map?.measure).filter(Boolean));
    for (const radio of form.elements.measure) radio.checked = radio.value === current();
    byId("legend").hidden = measures.size === 0;
    fill(byId("meanings"), Object.entries(MEASURES).map(([measure, { name, meaning }]) =>
      measures.has(measure) && h("p", null, h("strong", null, `${name}. `), meaning)));
  });
  restyle();
  if (stage.panes.length === 1 && offered.includes("confidence")) choose("confidence");
  return () => choose(offered[(offered.indexOf(current()) + 1) % offered.length]);
}
