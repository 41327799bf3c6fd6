// Numbers and times, as people read them.

export const percent = (share) => (share > 0 && share < 0.005 ? "under 1%" : `${Math.round(100 * share)}%`);

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

// The service's words name the command line's options, and the pages have their own.
export const forPages = (text) =>
  text.replaceAll("with --mpp or the field mpp", "under Options").replaceAll(" with --scene or the field scene", "");

export const sentence = (text) => text[0].toUpperCase() + forPages(text).slice(1) + (text.endsWith(".") ? "" : ".");

export const moment = (iso) => new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${+(size / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB"][power]}`;
}

export function timeLeft(seconds) {
  if (seconds < 90) return `about ${Math.max(1, Math.round(seconds))} s left`;
  if (seconds < 5400) return `about ${Math.round(seconds / 60)} min left`;
  return `about ${(seconds / 3600).toFixed(1)} h left`;
}

// With a decimal point or a comma. Anything else is NaN.
export const decimal = (text) => (/^\s*\d*[.,]?\d+\s*$/.test(text) ? +text.replace(",", ".") : NaN);
