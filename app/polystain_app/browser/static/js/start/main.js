// The start page.

import { apiKey } from "../api.js";
import { byId, fill, h } from "../dom.js";
import { firstRequest } from "../signin.js";
import { JobForm } from "./form.js";
import { JobList } from "./jobs.js";
import { offerModels } from "./models.js";
import { listStudies } from "./studies.js";

byId("sign-out").onclick = () => {
  apiKey.forget();
  location.reload();
};

try {
  offerModels((await firstRequest("v1/models")).data);
  const list = new JobList();
  new JobForm(() => list.showNewest());
  byId("start").hidden = byId("sign-out").hidden = false;
  await listStudies();
} catch (error) {
  fill(byId("message"), h(".card", null, h("h2", null, "This page can't be shown"), h("p", null, error.message)));
}
