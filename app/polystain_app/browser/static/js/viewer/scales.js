// Colour scales, from a map's lowest value to its highest, and what a map's bytes mean.

export const GLASS = 0;
export const NOT_STAINED = 1;
const LOWEST = 2;
const HIGHEST = 255;

const VIRIDIS = [
  [68, 1, 84], [72, 26, 108], [71, 47, 125], [65, 68, 135],
  [57, 86, 140], [49, 104, 142], [42, 120, 142], [35, 136, 142],
  [31, 152, 139], [34, 168, 132], [53, 183, 121], [84, 197, 104],
  [122, 209, 81], [165, 219, 54], [210, 226, 27], [253, 231, 37],
];
// Reversed, so that doubt is red.
const JET = [
  [128, 0, 0], [255, 0, 0], [255, 128, 0], [255, 255, 0], [128, 255, 128],
  [0, 255, 255], [0, 128, 255], [0, 0, 255], [0, 0, 128],
];
// No stain is lemon yellow, and what is trusted stays clear.
const YELLOW = [255, 255, 215, 130, 0].map((alpha) => [255, 240, 0, alpha]);
const SCALES = { yellow: YELLOW, viridis: VIRIDIS, jet: JET };

// For a mask, whose byte is the positive share. No stain is cyan either.
export const POSITIVE = Uint8ClampedArray.from({ length: 4 * 256 }, (_, i) => [0, 230, 255, i >> 2][i % 4]);

export const valueOf = (level) => (level - LOWEST) / (HIGHEST - LOWEST);

function colour(stops, share) {
  const place = share * (stops.length - 1);
  const first = Math.min(Math.floor(place), stops.length - 2);
  return stops[first].map((channel, i) => channel + (place - first) * (stops[first + 1][i] - channel));
}

// RGBA for each byte of a map. Glass, unstained tissue and values over the threshold stay clear.
export function palette(scale, threshold) {
  const colours = new Uint8ClampedArray(4 * 256);
  for (let level = LOWEST; level <= HIGHEST && valueOf(level) <= threshold; level++) {
    colours.set([...colour(SCALES[scale], level / HIGHEST), 255].slice(0, 4), 4 * level);
  }
  return colours;
}

export const gradient = (scale) =>
  `linear-gradient(to right, ${SCALES[scale].map(([r, g, b, alpha = 255]) => `rgb(${r} ${g} ${b} / ${alpha / 255})`)})`;

const LEVEL_BY_GREEN = Uint8Array.from({ length: 256 }, (_, green) => {
  let level = LOWEST;
  while (level < HIGHEST && colour(VIRIDIS, level / HIGHEST)[1] < green) level++;
  return level;
});

// A stored heatmap's colour as a map's byte. Green rises steadily along viridis, so it gives the value back.
export function levelOfHeat(red, green, blue) {
  if (red === green && green === blue) return green === 128 ? NOT_STAINED : GLASS;
  return LEVEL_BY_GREEN[green];
}
