// Showing a link to copy.

import { dialog, h } from "./dom.js";
import { moment } from "./format.js";

// A link's token begins with the second at which it ends.
const endOf = (link) => 1000 * link.match(/token=psl_(\d+)/)[1];

export function showLink(title, link, whatItAllows) {
  const input = h("input", { value: link, readOnly: true, ariaLabel: "Link" });
  const outcome = h("output.hint");
  const onclick = async () => {
    input.select();
    try {
      await navigator.clipboard.writeText(link);
      outcome.value = "Copied.";
    } catch { // a page in a frame, or over plain HTTP, has no clipboard
      outcome.value = "The link is selected. Copy it with Ctrl+C.";
    }
  };
  dialog(title, h(".stack", null,
    h("p", null, `Whoever has this link can ${whatItAllows}, until ${moment(endOf(link))}.`),
    h(".row", null, input, h("button.primary", { onclick }, "Copy")), outcome));
  input.select();
}
