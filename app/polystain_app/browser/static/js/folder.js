// The list of a folder's results, for `polystain view`.

import { address, json } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { percent } from "./format.js";
import { warnings } from "./jobstate.js";
import { linkToken } from "./session.js";
import { untilMended } from "./trouble.js";

const positive = ({ name, positive_fraction: share }) => (share == null ? name : `${name} ${percent(share)} virtually positive`);

const entry = ({ name, id, qc, stains, error }) => h("li", null,
  h(".body", null,
    h(".heading", null, h("strong", null, name), id && warnings({ qc, stains })),
    id ? h("p.hint", null, stains.map(positive).join(" · ")) : h("p.failure", null, error)),
  h(".actions", null, id && h("a", { href: address(`view/${id}#token=${linkToken}`), ariaLabel: `Open ${name}` }, "Open")));

const { data } = await untilMended("The results did not load.", () => json("v1/results"));
const search = byId("search");
search.oninput = () =>
  fill(byId("results"), data.filter(({ name }) => name.toLowerCase().includes(search.value.trim().toLowerCase())).map(entry));
search.oninput();
