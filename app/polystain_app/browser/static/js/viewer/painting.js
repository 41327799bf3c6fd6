// What lies over a pane's picture: hatching, a map, and marked regions.

import { h } from "../dom.js";
import { painted } from "./cellmap.js";
import { NOT_STAINED, POSITIVE } from "./scales.js";

const ONLY_NOT_STAINED = new Uint8ClampedArray(4 * 256).fill(255, 4 * NOT_STAINED, 4 * NOT_STAINED + 4);
const MARK_COLOURS = { note: "#0b63ce", draft: "#0b63ce", doubt: "#c2410c" };

const STRIPES = h("canvas", { width: 10, height: 10 });
const pen = Object.assign(STRIPES.getContext("2d"), { fillStyle: "#e3e6eb", strokeStyle: "#465063", lineWidth: 2 });
pen.fillRect(0, 0, 10, 10);
pen.stroke(new Path2D("M-5 5L5 -5M-5 15L15 -5M5 15L15 5"));

function drawTiles(context, camera, tiles, palette) {
  // Cells keep their edges: smoothing would suggest detail that was never measured.
  context.imageSmoothingEnabled = false;
  for (const tile of tiles) {
    const [x, y, width, height] = camera.toScreen(tile.box);
    const [left, top] = [Math.round(x), Math.round(y)];
    context.drawImage(painted(tile, palette), left, top, Math.round(x + width) - left, Math.round(y + height) - top);
  }
}

// Turns all that the canvas holds into stripes, so it comes first.
function stripe(context, camera) {
  context.globalCompositeOperation = "source-in";
  context.fillStyle = context.createPattern(STRIPES, "repeat");
  context.fillRect(0, 0, camera.width, camera.height);
  context.globalCompositeOperation = "source-over";
}

export function hatchNotStained(context, camera, map) {
  const tiles = map.visible(camera).filter((tile) => tile.anyNotStained);
  drawTiles(context, camera, tiles, ONLY_NOT_STAINED);
  if (tiles.length) stripe(context, camera);
}

export function hatchAll(context, camera) {
  context.fillStyle = "rgb(0 0 0 / 75%)";
  context.fillRect(...camera.toScreen(camera.whole));
  stripe(context, camera);
}

export function drawMap(context, camera, map, { palette, opacity }) {
  context.save();
  // The last cells reach past the picture's edge.
  context.beginPath();
  context.rect(...camera.toScreen(camera.whole));
  context.clip();
  context.globalAlpha = opacity;
  drawTiles(context, camera, map.visible(camera), map.measure === "positive" ? POSITIVE : palette);
  context.restore();
}

function outline(camera, rings) {
  const path = new Path2D();
  for (const ring of rings) {
    ring.forEach((point, index) => path[index ? "lineTo" : "moveTo"](...camera.toScreen(point).slice(0, 2)));
  }
  return path;
}

export function drawMark(context, camera, { box, rings, kind, label }) {
  const [x, y, width, height] = camera.toScreen(box);
  for (const [strokeStyle, lineWidth] of [["#fff", 4], [MARK_COLOURS[kind], 2]]) {
    Object.assign(context, { strokeStyle, lineWidth });
    context.setLineDash(kind === "draft" && lineWidth === 2 ? [6, 4] : []);
    if (rings) context.stroke(outline(camera, rings));
    else context.strokeRect(x, y, width, height);
  }
  if (!label) return;
  context.font = `600 12px ${getComputedStyle(context.canvas).fontFamily}`;
  context.fillStyle = MARK_COLOURS[kind];
  context.fillRect(x - 1, y - 19, context.measureText(label).width + 12, 19);
  context.fillStyle = "#fff";
  context.fillText(label, x + 5, y - 5);
}
