// The viewer's keys.

import { dialog, h, reporting, table } from "../dom.js";

const PAN = 0.2;
const HELP = [
  [["←", "↑", "→", "↓"], "Pan"],
  [["+", "−"], "Zoom"],
  [["0"], "Show the whole slide"],
  [["F"], "Flip between stain and H&E in place"],
  [["O"], "Next overlay"],
  [["N", "B"], "Next doubtful region, and back"],
  [["P"], "Pin a region for feedback"],
  [["1", "…", "9"], "Show or hide a pane"],
  [["Esc"], "Put the note aside, or clear the doubtful region's mark"],
];

export function showKeys() {
  dialog("Keys", table(["Key", "Action"], HELP.map(([keys, action]) => [keys.map((key) => h("kbd", null, key)), action])));
}

export function setUpKeys(stage, { nextOverlay, doubts, feedback }) {
  const { camera } = stage;
  const actions = {
    arrowleft: () => camera.pan(-PAN, 0),
    arrowright: () => camera.pan(PAN, 0),
    arrowup: () => camera.pan(0, -PAN),
    arrowdown: () => camera.pan(0, PAN),
    "+": () => camera.zoom(2),
    "=": () => camera.zoom(2),
    "-": () => camera.zoom(0.5),
    0: () => camera.home(),
    f: () => stage.flip(),
    o: nextOverlay,
    n: () => doubts.step(1),
    b: () => doubts.step(-1),
    p: () => feedback?.begin(),
    escape: () => feedback?.putAside() || doubts.clear(),
    "?": showKeys,
  };
  stage.panes.slice(0, 9).forEach((pane, index) => (actions[index + 1] = () => stage.toggle(pane)));

  // Arrows change a control only for someone who reached it by keyboard. After a click, they still pan.
  let clicked = false;
  addEventListener("pointerdown", () => (clicked = true), { capture: true });
  addEventListener("keydown", reporting((event) => {
    const key = event.key?.toLowerCase();
    if (key === "tab") clicked = false;
    const arrow = key?.startsWith("arrow");
    const ownKeys = arrow && !clicked ? "select, [type=radio], [type=range], #note-form" : "#note-form";
    const taken = document.querySelector("dialog") || (key !== "escape" && event.target.closest(ownKeys));
    if (!actions[key] || taken || event.ctrlKey || event.metaKey || event.altKey) return undefined;
    event.preventDefault();
    // Without a pointer, the crosshair marks the middle.
    if (arrow) stage.point({ x: camera.width / 2, y: camera.height / 2 });
    return actions[key]();
  }));
}
