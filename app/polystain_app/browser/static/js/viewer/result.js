// What a finished job offers to look at, and how its planes relate.
//
// The viewer draws in the model plane, the pixels of the stored H&E. Links, feedback and doubtful regions
// are in the slide plane, the scan's own pixels, where they mean the same whatever the model.

import { send } from "../api.js";

const MAP_NAMES = { confidence: "confidence", realism: "realism", heatmap: "quality", positive: "positive" };

export class Result {
  static async open(job) {
    const result = new Result(job);
    const xml = await (await send(`${result.layerPath(result.base)}.dzi`)).text();
    const size = new DOMParser().parseFromString(xml, "text/xml").querySelector("Size");
    result.width = +size.getAttribute("Width");
    result.height = +size.getAttribute("Height");
    return result;
  }

  constructor(job) {
    this.job = job;
    this.path = `v1/jobs/${job.id}`;
    this.report = job.report;
    this.he = this.file("he");
    // A folder's result may have been written without its H&E.
    this.base = this.he ?? this.report.files.find((file) => file.kind === "stain");
    this.mpp = this.base.mpp;
    this.area = this.report.region ?? { ...this.report.slide, x: 0, y: 0 };
    // A stain's heatmap only repeats its confidence; the input's is the one record of its quality.
    this.maps = this.report.files
      .filter((file) => file.kind in MAP_NAMES && !(file.kind === "heatmap" && file.stain))
      .map((file) => ({ file, stain: file.stain, measure: this.#measureOf(file) }));
  }

  // Without a measured error, a confidence map says only how much the stain resembles what the model knows.
  #measureOf({ kind, stain }) {
    const basis = this.report.stains.find(({ name }) => name === stain)?.confidence_basis;
    return kind === "confidence" && !basis.includes("predicted_error") ? "plausibility" : MAP_NAMES[kind];
  }

  file(kind, stain = null) {
    return this.report.files.find((file) => file.kind === kind && file.stain === stain);
  }

  layerPath(file) {
    return `${this.path}/layers/${encodeURIComponent(file.name.replace(/(\.ome\.tif|\.tif|-level\d+\.dcm)$/, ""))}`;
  }

  filePath(file) {
    return `${this.path}/files/${encodeURIComponent(file.name)}`;
  }

  fromSlide({ x, y, width = 0, height = 0 }) {
    const [across, down] = [this.width / this.area.width, this.height / this.area.height];
    return {
      x: (x - this.area.x) * across,
      y: (y - this.area.y) * down,
      width: width * across,
      height: height * down,
    };
  }

  // In whole pixels, cut to the job's area.
  toSlide({ x, y, width = 0, height = 0 }) {
    const within = (share, side) => Math.round(side * Math.min(1, Math.max(0, share)));
    const [left, right] = [x, x + width].map((each) => within(each / this.width, this.area.width));
    const [top, bottom] = [y, y + height].map((each) => within(each / this.height, this.area.height));
    return { x: this.area.x + left, y: this.area.y + top, width: right - left, height: bottom - top };
  }
}

export const TILE_PX = 256;

// Deep Zoom's level of full size. Level 0 is one pixel.
export const topLevel = (width, height) => Math.ceil(Math.log2(Math.max(width, height)));
