// The overlay's controls, and the legend that says what its colours mean.

import { byId, fill, h } from "../dom.js";
import { gradient, palette } from "./scales.js";

const MEASURES = {
  confidence: {
    name: "Confidence",
    meaning: "The model's estimate that the virtual stain is right here. High confidence is no proof.",
  },
  plausibility: {
    name: "Plausibility",
    meaning: "How real the stain looks, on tissue that the model knows; 0.6 at most. " +
      "This stain's errors were never measured, so it is not the chance of being right.",
  },
  positive: {
    name: "Positive area",
    meaning: "Cyan is where the virtual stain is brown. It is computed, and measures no antibody.",
  },
  realism: {
    name: "Realism",
    meaning: "How much the picture looks like a real slide. A wrong stain can look entirely real.",
  },
  quality: {
    name: "Scan quality",
    meaning: "How clean the H&E is. Under 0.5 it is flagged for blur, ink, folds or the like. It says nothing about a stain.",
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
  const ownMap = (pane, measure) => pane.maps.find((map) => map.stain === (pane.stain?.name ?? null) &&
    (measure === "confidence" ? ["confidence", "plausibility", "quality"] : [measure]).includes(map.measure));
  const offered = ["none", "confidence", "realism", "positive"]
    .filter((measure) => measure === "none" || stage.panes.some((pane) => ownMap(pane, measure)));
  const current = () => offered.find((measure) => stage.open.every((pane) => pane.map === ownMap(pane, measure)));
  const choose = (measure) => {
    for (const pane of stage.panes) pane.map = ownMap(pane, measure);
    stage.changed();
  };
  const restyle = () => {
    const { opacity, threshold, scale } = form.elements;
    stage.look = { opacity: +opacity.value, palette: palette(scale.value, +threshold.value), grey: scale.value !== "yellow" };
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
    for (const part of form.querySelectorAll(".graded")) part.hidden = measures.size === 1 && measures.has("positive");
    fill(byId("meanings"), Object.entries(MEASURES).map(([measure, { name, meaning }]) =>
      measures.has(measure) && h("p", null, h("strong", null, `${name}. `), meaning)));
  });
  restyle();
  if (!stage.panes.some((pane) => pane.stain) && offered.includes("confidence")) choose("confidence");
  return () => choose(offered[(offered.indexOf(current()) + 1) % offered.length]);
}
