// The scale of 1 to 5, for feedback and for blinded ratings.

import { h } from "./dom.js";

export const SCORES = [1, 2, 3, 4, 5];

export function scorePicker(name, legend, { required = false, value } = {}) {
  return h("fieldset", null,
    h("legend", null, legend),
    h(".segments", null, SCORES.map((score) => h("label", null,
      h("input", { type: "radio", name, value: score, required, checked: score === value }),
      h("span", null, score)))),
    h(".ends.hint", null, h("span", null, "worst"), h("span", null, "best")));
}
