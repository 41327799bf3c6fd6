// The blinded rating page: a name, then case after case, then the rater's own summary.

import { json, subjectId } from "../api.js";
import { byId, fill, h, submitting } from "../dom.js";
import { count } from "../format.js";
import { firstRequest } from "../signin.js";
import { summaryTable } from "../summary.js";
import { trouble, untilMended } from "../trouble.js";
import { caseForm, fetchCase } from "./case.js";

const PATH = `v1/studies/${subjectId}`;
// For this tab only, so that it outlasts a reload, but the next person at this browser gives a name again.
const SITTING_ITEM = `polystain.sitting.${subjectId}`;

let study;

function show(headline, beside, ...body) {
  for (const image of byId("rating").querySelectorAll("img")) URL.revokeObjectURL(image.src);
  const heading = h("h1", { tabIndex: -1 }, headline);
  fill(byId("rating"), h(".row", null, heading, beside), body);
  heading.focus();
}

const task = () => (study.side_by_side
  ? [`Each has an H&E and, in random order, ${study.images} pictures of the same place stained for ${study.stain}. One is real; any other is virtual.`,
    "Rate each for clarity and for how well it keeps the morphology, from 1 (worst) to 5 (best)."]
  : [`Each is one picture stained for ${study.stain}. Some are real and some are virtual, and a place comes more than once.`,
    "Rate each for its quality as a stain, from 1 (worst) to 5 (best)."]);

function welcome() {
  sessionStorage.removeItem(SITTING_ITEM);
  const problem = h("p.problem", { role: "alert" });
  const onsubmit = submitting(async (fields) => {
    const sitting = await json(`${PATH}/sittings`, { method: "POST", body: { rater: fields.get("rater") } });
    if (sitting.rated_cases > 0) askWhetherSame(sitting);
    else await proceed(sitting);
  }, problem);
  const [what, how] = task();
  show(study.name, null, h("form.card.stack.narrow", { onsubmit },
    h("p", null, `You will see ${count(study.cases, "case")}. ${what}`),
    h("p", null, `${how} You learn the sources at the end. To go on later, on any computer, give the same name.`),
    h("label.field", null, "Your name",
      h("input", { name: "rater", required: true, maxLength: 100, pattern: ".*\\S.*", autocomplete: "off" })),
    problem, h("button.primary", { type: "submit" }, "Begin")));
}

function askWhetherSame(sitting) {
  show(study.name, null, h(".card.stack.narrow", null,
    h("p", null, `${sitting.rater} has already rated ${sitting.rated_cases} of ${count(study.cases, "case")}. Is that you?`),
    h(".row", null,
      h("button.primary", { onclick: () => proceed(sitting) }, "Yes, go on"),
      h("button", { onclick: welcome }, "No, give another name"))));
}

async function rateCase(sitting, number) {
  const path = `${PATH}/sittings/${sitting.id}/cases/${number}`;
  const shown = await untilMended(`Case ${number} did not load.`, () => fetchCase(path, study));
  const save = async (ratings) => {
    trouble("case");
    try {
      const saved = await json(path, { method: "PUT", body: { ratings, replaces: shown.ratings } });
      await (saved.summary ? proceed(saved) : rateCase(saved, Math.min(number + 1, saved.next_case)));
    } catch (error) {
      if (error.status !== 409) throw error;
      trouble("case", `Case ${number} was rated in another tab, and those ratings stand. What you entered here was not saved.`);
      await proceed(await json(`${PATH}/sittings/${sitting.id}`));
    }
  };
  const back = number > 1 && h("button", { type: "button", onclick: () => rateCase(sitting, number - 1) }, "Previous case");
  show(`${study.stain}: case ${number} of ${study.cases}`,
    h("p", null, "Rating as ", h("strong", null, sitting.rater), " ", h("button.link", { onclick: welcome }, "Not you?")),
    h("progress", { max: study.cases, value: sitting.rated_cases, ariaLabel: "Cases rated" }),
    caseForm(shown, save, back, number < study.cases ? "Save and go on" : "Save and finish"));
}

function proceed(sitting) {
  sessionStorage.setItem(SITTING_ITEM, sitting.id);
  if (!sitting.summary) return rateCase(sitting, sitting.next_case);
  return show(`Thank you, ${sitting.rater}`, null, h(".card.stack", null,
    h("h2", null, `Your ratings of ${study.stain}, by source`),
    summaryTable(sitting.summary),
    h(".row", null, h("button", { onclick: welcome }, "Begin as another rater"))));
}

try {
  study = await firstRequest(PATH);
  const sittingId = sessionStorage.getItem(SITTING_ITEM);
  const sitting = sittingId && await json(`${PATH}/sittings/${sittingId}`).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (sitting) await proceed(sitting);
  else welcome();
} catch (error) {
  show("This study can't be shown", null, h("p.problem", null, error.message));
}
