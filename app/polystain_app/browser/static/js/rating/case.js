// One case of a rating study: its pictures, and a score and a comment for each.

import { blobAddress, json } from "../api.js";
import { h, submitting } from "../dom.js";
import { scorePicker } from "../scores.js";

const LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";

// All pictures appear at once, so that the order of arrival says nothing either.
export async function fetchCase(path, study) {
  const image = (position) => blobAddress(`${path}/images/${position}.png`);
  const [{ ratings }, he, ...stains] = await Promise.all([
    json(path), study.side_by_side && image(0), ...Array.from({ length: study.images }, (_, index) => image(index + 1))]);
  return { ratings, he, stains };
}

// The pointer magnifies the same spot of every picture.
function picture(source, alt) {
  const magnify = (origin) => {
    frame.closest("form").classList.toggle("magnified", Boolean(origin));
    frame.closest("form").style.setProperty("--origin", origin);
  };
  const frame = h(".frame", {
    tabIndex: 0,
    onpointermove: ({ clientX, clientY }) => {
      const { x, y, width, height } = frame.getBoundingClientRect();
      magnify(`${(100 * (clientX - x)) / width}% ${(100 * (clientY - y)) / height}%`);
    },
    onpointerleave: () => magnify(""),
    onkeydown: ({ key }) => {
      if (key === "Enter") magnify(frame.closest(".magnified") ? "" : "center");
    },
  }, h("img", { src: source, alt, draggable: false }));
  return frame;
}

export function caseForm({ ratings, he, stains }, save, back, saveWords) {
  const problem = h("p.problem", { role: "alert" });
  const onsubmit = submitting((fields) => save(stains.map((_, index) =>
    ({ score: +fields.get(`score-${index}`), comment: fields.get(`comment-${index}`) }))), problem);
  const candidate = (source, index) => {
    const name = he ? `Picture ${LETTERS[index]}` : "This picture";
    return h(".stack", null, picture(source, name),
      scorePicker(`score-${index}`, name, { required: true, value: ratings[index]?.score }),
      h("textarea", { name: `comment-${index}`, value: ratings[index]?.comment ?? "", rows: 1, maxLength: 4000,
        placeholder: "Comment", ariaLabel: he ? `Comment on ${LETTERS[index]}` : "Comment" }));
  };
  const form = h("form.case", { onsubmit },
    h(".candidates", null,
      he && h("figure.stack", null, picture(he, "H&E"),
        h("figcaption", null, h("strong", null, "H&E"), h("p.hint", null, "Point at a picture to magnify that spot in all."))),
      stains.map(candidate)),
    h(".row.saving", null, back, problem, h("button.primary", { type: "submit" }, saveWords)));
  form.style.setProperty("--across", Math.min(3, stains.length + Boolean(he)));
  return form;
}
