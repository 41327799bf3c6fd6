// Showing a link to copy.

import { dialog, h, reporting } from "./dom.js";

export function showLink(title, link, explanation) {
  const input = h("input", { value: link, readOnly: true, ariaLabel: "Link" });
  const onclick = reporting(async () => {
    await navigator.clipboard.writeText(link);
    copy.textContent = "Copied";
  });
  // Pages that come over plain HTTP have no clipboard.
  const copy = navigator.clipboard && h("button.primary", { onclick }, "Copy");
  dialog(title, h(".stack", null, h("p", null, explanation), h(".row", null, input, copy)));
  input.select();
}
