// Choosing a model and its stains.

import { byId, dialog, fill, h } from "../dom.js";
import { markdown } from "../markdown.js";

const KINDS = { antibody: "Antibody", histochemical: "Special stain" };

export function offerModels(models) {
  const select = byId("model");
  const chosen = () => models[select.selectedIndex];
  fill(select, models.map(({ name, version, trained, default: selected }) =>
    h("option", { value: `${name}@${version}`, selected }, `${name}, version ${version}${trained ? "" : " (untrained)"}`)));
  select.onchange = () => fill(byId("stains"), chosen()?.stains.map(({ name, kind }) => h("label", null,
    h("input", { type: "checkbox", name: "stains", value: name }),
    h("span", null, h("strong", null, name), h("span.hint", null, KINDS[kind])))) ?? "No model is installed.");
  select.onchange();
  byId("card").hidden = models.length === 0;
  byId("card").onclick = () =>
    dialog(`Model card: ${chosen().name}`, markdown(chosen().card || "This model has no card.")).classList.add("wide");
}
