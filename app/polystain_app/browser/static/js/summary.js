// A rating study's scores, source by source.

import { h, table } from "./dom.js";
import { SCORES } from "./scores.js";

export function summaryTable(sources) {
  const name = (source) => (source === "real" ? h("strong", null, "Real stain") : [h("span.badge.virtual", null, "VIRTUAL"), " ", source]);
  const mean = (value) => value !== null &&
    h(".mean", null, h("progress", { max: 5, value, ariaHidden: true }), h("strong", null, value.toFixed(2)));
  return table(
    ["Source", "Mean score", ...SCORES.map((score) => `Rated ${score}`), "Ratings"],
    sources.map((each) => [name(each.source), mean(each.mean), ...each.counts, each.ratings]));
}
