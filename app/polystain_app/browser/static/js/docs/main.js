// The API reference, drawn from the OpenAPI document.

import { address } from "../api.js";
import { byId, fill, h, table } from "../dom.js";
import { inline, markdown } from "../markdown.js";
import { describeSchema, fieldTable, typeOf } from "./schema.js";

const methodBadge = (method) => h(`span.badge.method.${method}`, null, method.toUpperCase());

const reply = ([status, { description, content = {} }]) => [
  h("code", null, status),
  inline(description),
  Object.entries(content).map(([type, { schema }]) => h("div", null, schema?.$ref ? typeOf(schema) : type)),
];

function section({ id, method, path, summary, description, parameters, requestBody, responses }) {
  return h("section.card.stack", { id },
    h("h3", null, summary),
    h("p.route", null, methodBadge(method), h("code", null, path)),
    description && markdown(description),
    parameters?.length > 0 && fieldTable(parameters),
    Object.entries(requestBody?.content ?? {}).map(([type, { schema }]) =>
      [h("h4", null, "Body as ", h("code", null, type)), describeSchema(schema)]),
    table(["Status", "Meaning", "Reply"], Object.entries(responses).map(reply)));
}

const { info, paths, components } = await (await fetch(address("openapi.json"))).json();
const groups = new Map();
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    const tag = operation.tags?.[0] ?? "Other";
    groups.set(tag, [...(groups.get(tag) ?? []), { ...operation, id: operation.operationId, method, path }]);
  }
}

fill(byId("contents"), [...groups].map(([tag, operations]) => [
  h("h2", null, tag),
  operations.map(({ id, method, summary }) => h("a", { href: `#${id}` }, methodBadge(method), summary)),
]));
fill(byId("operations"),
  h("h1", null, `${info.title} API `, h("span.badge", null, info.version)),
  markdown([info.summary, info.description].join("\n\n")),
  [...groups].map(([tag, operations]) => [h("h2", null, tag), operations.map(section)]),
  h("h2", null, "Records"),
  Object.entries(components.schemas).map(([name, schema]) => h("section.card.stack", { id: name },
    h("h3", null, name), schema.description && markdown(schema.description), describeSchema(schema))));
byId(location.hash.slice(1))?.scrollIntoView();
