// One map of a result (a byte per cell), fetched tile by tile as the camera needs it.

import { bitmap } from "../api.js";
import { h } from "../dom.js";
import { untilMended } from "../trouble.js";
import { TILE_PX, topLevel } from "./result.js";
import { NOT_STAINED, levelOfHeat } from "./scales.js";

const KEPT_TILES = 200;

export class CellMap {
  #tiles = new Map();

  constructor(result, { file, stain, measure }, onload) {
    Object.assign(this, { stain, measure, onload });
    this.path = result.layerPath(file);
    this.coloured = file.kind === "heatmap";
    this.cellPx = Math.round(file.mpp / result.mpp);
    this.width = Math.ceil(result.width / this.cellPx);
    this.height = Math.ceil(result.height / this.cellPx);
    this.top = topLevel(this.width, this.height);
  }

  // The loaded tiles in view, each with its `box` in the model plane. The missing ones are asked for.
  visible(camera) {
    return this.#inView(camera).filter((tile) => tile.levels);
  }

  // In words, if part of the view has no map yet. A picture without its map must not pass for one without doubt.
  lacks(camera) {
    const missing = this.#inView(camera).filter((tile) => !tile.levels);
    return missing.length === 0 ? undefined : missing.some((tile) => tile.failed) ? "did not load" : "loading";
  }

  #inView(camera) {
    const halvings = Math.min(this.top, Math.max(0, Math.ceil(-Math.log2(camera.scale * this.cellPx))));
    const cells = TILE_PX * 2 ** halvings;
    const span = (start, length, all) => {
      const [first, last] = [start, start + length].map((px) => Math.floor(px / this.cellPx / cells));
      return [Math.max(0, first), Math.min(last, Math.ceil(all / cells) - 1)];
    };
    const [left, right] = span(camera.view.x, camera.view.width, this.width);
    const [top, bottom] = span(camera.view.y, camera.view.height, this.height);
    const found = [];
    for (let row = top; row <= bottom; row++) {
      for (let column = left; column <= right; column++) found.push(this.#tile(halvings, column, row));
    }
    return found;
  }

  levelAt(camera, { x, y }) {
    for (const { box, levels, columns, sidePx } of this.visible(camera)) {
      if (x >= box.x && x < box.x + box.width && y >= box.y && y < box.y + box.height) {
        return levels[Math.floor((y - box.y) / sidePx) * columns + Math.floor((x - box.x) / sidePx)];
      }
    }
    return undefined;
  }

  #tile(halvings, column, row) {
    const name = `${this.top - halvings}/${column}_${row}`;
    let tile = this.#tiles.get(name);
    if (!tile) {
      tile = { pictures: new WeakMap(), sidePx: this.cellPx * 2 ** halvings };
      untilMended("A map did not load.", () => bitmap(`${this.path}_files/${name}.png`).catch((error) => {
        tile.failed = true;
        this.onload();
        throw error;
      })).then((image) => this.#store(tile, image, column, row));
    }
    // A Map keeps the order of insertion, so the first is the one longest unused.
    this.#tiles.delete(name);
    this.#tiles.set(name, tile);
    if (this.#tiles.size > KEPT_TILES) this.#tiles.delete(this.#tiles.keys().next().value);
    return tile;
  }

  #store(tile, image, column, row) {
    const { width, height } = image;
    const context = h("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
    context.drawImage(image, 0, 0);
    const rgba = context.getImageData(0, 0, width, height).data;
    const level = (i) => (this.coloured ? levelOfHeat(rgba[i], rgba[i + 1], rgba[i + 2]) : rgba[i]);
    const side = tile.sidePx;
    tile.levels = new Uint8Array(width * height).map((_, cell) => level(4 * cell));
    tile.columns = width;
    tile.anyNotStained = tile.levels.includes(NOT_STAINED);
    tile.box = { x: column * TILE_PX * side, y: row * TILE_PX * side, width: width * side, height: height * side };
    this.onload();
  }
}

// A tile in a palette's colours, as a canvas.
export function painted(tile, palette) {
  if (!tile.pictures.has(palette)) {
    const colours = new Uint32Array(palette.buffer);
    const pixels = Uint32Array.from(tile.levels, (level) => colours[level]);
    const image = new ImageData(new Uint8ClampedArray(pixels.buffer), tile.columns);
    const canvas = h("canvas", { width: image.width, height: image.height });
    canvas.getContext("2d").putImageData(image, 0, 0);
    tile.pictures.set(palette, canvas);
  }
  return tile.pictures.get(palette);
}
