// The blinded rating page: a name, then case after case, then the rater's own summary.

import { blobAddress, json, subjectId } from "../api.js";
import { byId, fill, h, reporting, submitting } from "../dom.js";
import { count } from "../format.js";
import { scorePicker } from "../scores.js";
import { firstRequest } from "../signin.js";
import { summaryTable } from "../summary.js";

const PATH = `v1/studies/${subjectId}`;
// Lets a rater close the page and go on later.
const SITTING_ITEM = `polystain.sitting.${subjectId}`;

function show(headline, ...body) {
  for (const image of byId("rating").querySelectorAll("img")) URL.revokeObjectURL(image.src);
  const heading = h("h1", { tabIndex: -1 }, headline);
  fill(byId("rating"), heading, body);
  heading.focus();
}

function welcome(study) {
  localStorage.removeItem(SITTING_ITEM);
  const onsubmit = submitting(async (fields) => {
    const sitting = await json(`${PATH}/sittings`, { method: "POST", body: { rater: fields.get("rater") } });
    localStorage.setItem(SITTING_ITEM, sitting.id);
    await proceed(study, sitting);
  });
  show(study.name, h("form.card.stack.narrow", { onsubmit },
    h("p", null, `You will see ${count(study.cases, "case")}. Each has an H&E and, in random order, `,
      `${study.images} pictures of the same place stained for ${study.stain}. One is real; any other is virtual.`),
    h("p", null, "Rate each for clarity and for how well it keeps the morphology, from 1 (worst) to 5 (best). ",
      "You learn the sources at the end."),
    h("label.field", null, "Your name", h("input", { name: "rater", required: true, maxLength: 100 })),
    h("button.primary", { type: "submit" }, "Begin")));
}

// The pointer magnifies the same spot of every picture.
function picture(source, alt) {
  const magnify = (origin) => {
    byId("rating").classList.toggle("magnified", Boolean(origin));
    byId("rating").style.setProperty("--origin", origin);
  };
  const frame = h(".frame", {
    tabIndex: 0,
    onpointermove: ({ clientX, clientY }) => {
      const { x, y, width, height } = frame.getBoundingClientRect();
      magnify(`${(100 * (clientX - x)) / width}% ${(100 * (clientY - y)) / height}%`);
    },
    onpointerleave: () => magnify(""),
    onkeydown: ({ key }) => key === "Enter" && magnify(byId("rating").matches(".magnified") ? "" : "center"),
  }, h("img", { src: source, alt, draggable: false }));
  return frame;
}

async function rateCase(study, sitting) {
  const path = `${PATH}/sittings/${sitting.id}/cases/${sitting.next_case}`;
  const letters = [..."ABCDEFGHIJKLMNOPQRSTUVWXYZ".slice(0, study.images)];
  // All appear at once, so that the order of arrival says nothing either.
  const [he, ...stains] = await Promise.all(
    [0, ...letters].map((_, position) => blobAddress(`${path}/images/${position}.png`)));
  const onsubmit = submitting(async (fields) => {
    const ratings = letters.map((letter) => ({ score: +fields.get(letter), comment: fields.get(`comment-${letter}`) }));
    await proceed(study, await json(path, { method: "PUT", body: { ratings } }));
  });
  show(`${study.stain}: case ${sitting.next_case} of ${study.cases}`,
    h("progress", { max: study.cases, value: sitting.next_case - 1, ariaLabel: "Cases rated" }),
    h("form.case", { onsubmit },
      h("figure", null, picture(he, "H&E"),
        h("figcaption.hint", null, h("strong", null, "H&E."), " Point at a picture to magnify that spot in all.")),
      h(".candidates", null, letters.map((letter, index) => h(".card.stack", null,
        picture(stains[index], `Picture ${letter}`),
        scorePicker(letter, `Picture ${letter}`, { required: true }),
        h("input", { name: `comment-${letter}`, maxLength: 4000, autocomplete: "off", placeholder: "Comment", ariaLabel: `Comment on ${letter}` })))),
      h("button.primary", { type: "submit" }, sitting.next_case < study.cases ? "Save and go on" : "Save and finish")));
}

async function proceed(study, sitting) {
  if (!sitting.summary) return rateCase(study, sitting);
  return show(`Thank you, ${sitting.rater}`, h(".card.stack", null,
    h("h2", null, `Your ratings of ${study.stain}, by source`),
    summaryTable(sitting.summary),
    h(".row", null, h("button", { onclick: reporting(() => welcome(study)) }, "Begin as another rater"))));
}

try {
  const study = await firstRequest(PATH);
  const sittingId = localStorage.getItem(SITTING_ITEM);
  if (sittingId) await proceed(study, await json(`${PATH}/sittings/${sittingId}`));
  else welcome(study);
} catch (error) {
  show("This study can't be shown", h("p.problem", null, error.message));
}
