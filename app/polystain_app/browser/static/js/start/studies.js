// The project's blinded rating studies, if it has any.

import { address, json, save, send } from "../api.js";
import { byId, dialog, fill, h, reporting, table } from "../dom.js";
import { count, moment } from "../format.js";
import { showLink } from "../share.js";
import { summaryTable } from "../summary.js";

async function showSummary(study) {
  const path = `v1/studies/${study.id}`;
  const { raters, sources } = await json(`${path}/summary`);
  const onclick = reporting(() => save(`${path}/ratings.csv`, `ratings-${study.id}.csv`));
  dialog(study.name,
    h("p", null, raters.length ? `Finished by ${raters.join(", ")}.` : "No one has finished this study yet."),
    raters.length > 0 && [summaryTable(sources), h("button", { onclick }, "Export as CSV")]).classList.add("wide");
}

async function showRaters(study) {
  const path = `v1/studies/${study.id}/sittings`;
  const { data } = await json(path);
  const removal = ({ id, rater }) => reporting(async () => {
    if (!confirm(`Remove ${rater}, with all their ratings? This can't be undone.`)) return;
    await send(`${path}/${id}`, { method: "DELETE" });
    box.close();
    await showRaters(study);
  });
  const box = dialog(`Raters of ${study.name}`, data.length === 0 ? h("p", null, "No one has begun yet.") : table(
    ["Rater", "Rated", "Began", ""],
    data.map((sitting) => [sitting.rater, `${sitting.rated_cases} of ${study.cases}`, moment(sitting.created_at),
      h("button.quiet", { ariaLabel: `Remove ${sitting.rater}`, onclick: removal(sitting) }, "Remove")])));
  box.classList.add("wide");
}

async function remove(study) {
  if (!confirm(`Delete ${study.name}, with all its ratings? This can't be undone.`)) return;
  await send(`v1/studies/${study.id}`, { method: "DELETE" });
  await listStudies();
}

const invite = (study) => showLink("Invite raters", study.rating_url, "rate this study, and see nothing else");

export async function listStudies() {
  const { data } = await json("v1/studies");
  byId("studies-card").hidden = data.length === 0;
  fill(byId("studies"), data.map((study) => h("li", null,
    h(".body", null,
      h("strong", null, study.name),
      h("p.hint", null, `${study.stain} · ${count(study.cases, "case")} · ${moment(study.created_at)}`)),
    h(".actions", null,
      h("a", { href: address(`rate/${study.id}`) }, "Rate"),
      Object.entries({ Invite: invite, Raters: showRaters, Summary: showSummary, Delete: remove }).map(([words, action]) =>
        h("button.quiet", { onclick: reporting(() => action(study)) }, words))))));
}
