// The project's blinded rating studies, if it has any.

import { address, json, save, send } from "../api.js";
import { byId, dialog, fill, h, reporting } from "../dom.js";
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

async function remove(study) {
  if (!confirm(`Delete ${study.name}, with all its ratings? This can't be undone.`)) return;
  await send(`v1/studies/${study.id}`, { method: "DELETE" });
  await listStudies();
}

const invite = (study) => showLink("Invite raters", study.rating_url,
  "Whoever has this link can rate this study, and see nothing else, until the link expires.");

export async function listStudies() {
  const { data } = await json("v1/studies");
  byId("studies-card").hidden = data.length === 0;
  fill(byId("studies"), data.map((study) => h("li", null,
    h(".body", null,
      h("strong", null, study.name),
      h("p.hint", null, `${study.stain} · ${count(study.cases, "case")} · ${moment(study.created_at)}`)),
    h(".actions", null,
      h("a", { href: address(`rate/${study.id}`) }, "Rate"),
      Object.entries({ Invite: invite, Summary: showSummary, Delete: remove }).map(([words, action]) =>
        h("button.quiet", { onclick: reporting(() => action(study)) }, words))))));
}
