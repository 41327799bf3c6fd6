// The slide's QC histogram: how much each sampled tile's realism varies, against the band of sound H&E.

import { h, svg } from "../dom.js";

const [WIDTH, HEIGHT, BINS] = [216, 36, 36];

export function histogram({ tiles, accepted_band: band }) {
  const most = 1.25 * Math.max(...tiles, band?.[1] ?? 0, 1e-4);
  const across = (value) => (WIDTH * value) / most;
  const counts = Array(BINS).fill(0);
  for (const value of tiles) counts[Math.floor((BINS * value) / most)]++;
  const tallest = Math.max(...counts);
  const accepted = (value) => !band || (value >= band[0] && value <= band[1]);
  const label = (value) => `${+(100 * value).toPrecision(2)}%`;

  const words = band
    ? `${tiles.filter(accepted).length} of ${tiles.length} sampled tiles lie in the accepted band`
    : `${tiles.length} sampled tiles; this model has no accepted band`;
  const bars = counts.map((count, bin) => count > 0 && svg("rect", {
    class: accepted(((bin + 0.5) * most) / BINS) ? "bar" : "bar outside",
    x: (bin * WIDTH) / BINS,
    y: HEIGHT - ((HEIGHT - 3) * count) / tallest,
    width: WIDTH / BINS - 1,
    height: ((HEIGHT - 3) * count) / tallest,
  }));
  const [first, last] = band ?? [0, most];
  const tick = (value, anchor) => svg("text", { x: across(value), y: HEIGHT + 11, "text-anchor": anchor }, label(value));
  const narrow = across(last - first) < 70;
  return h("figure.histogram", null,
    svg("svg", { width: WIDTH, height: HEIGHT + 13, role: "img", "aria-label": words },
      band && svg("rect", { class: "band", x: across(first), width: across(last - first), height: HEIGHT }),
      bars,
      svg("path", { class: "axis", d: `M0 ${HEIGHT}H${WIDTH}` }),
      tick(first, narrow ? "end" : "start"),
      tick(last, narrow ? "start" : "end")),
    h("figcaption", null, h("strong", null, "Deviation of realism"), words));
}
