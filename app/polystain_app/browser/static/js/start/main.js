// The start page.

import { byId, fill, h } from "../dom.js";
import { firstRequest } from "../signin.js";
import { untilMended } from "../trouble.js";
import { JobForm } from "./form.js";
import { JobList } from "./jobs.js";
import { offerModels } from "./models.js";
import { UploadQueue } from "./queue.js";
import { listStudies } from "./studies.js";

try {
  offerModels((await firstRequest("v1/models")).data);
  const list = new JobList();
  const queue = new UploadQueue(() => list.refresh());
  new JobForm((file, fields) => queue.add(file, fields));
  byId("start").hidden = false;
  await untilMended("The rating studies did not load.", listStudies);
} catch (error) {
  fill(byId("message"), h(".card", null, h("h2", null, "This page can't be shown"), h("p", null, error.message)));
}
