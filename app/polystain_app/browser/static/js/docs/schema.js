// JSON Schema, in words and tables.

import { h, table } from "../dom.js";
import { inline } from "../markdown.js";

const LIMITS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", maxLength: "length ≤", maxItems: "items ≤" };

export const schemaName = (schema) => schema.$ref?.split("/").pop();

const joined = (parts, separator) => parts.flatMap((part, index) => (index ? [separator, part] : [part]));

export function typeOf(schema = {}) {
  if (schema.$ref) return h("a", { href: `#${schemaName(schema)}` }, schemaName(schema));
  const choices = schema.anyOf ?? schema.oneOf;
  if (choices) return joined(choices.map(typeOf), " or ");
  const values = schema.enum ?? ("const" in schema && [schema.const]);
  if (values) return joined(values.map((value) => h("code", null, String(value))), ", ");
  if (schema.type === "array") return ["list of ", typeOf(schema.items ?? schema.prefixItems?.[0])];
  if (schema.format === "binary" || schema.contentMediaType) return "file";
  const limits = Object.entries(LIMITS).filter(([name]) => name in schema).map(([name, sign]) => `${sign} ${schema[name]}`);
  return [schema.format ?? [schema.type ?? "any"].flat().join(" or "), limits.length > 0 && h("span.hint", null, ` ${limits.join(", ")}`)];
}

// Each field has a name and a schema, and may have `required`, `in` and `description`.
export function fieldTable(fields) {
  return table(["Name", "Type", "Meaning"], fields.map(({ name, schema = {}, ...field }) => [
    [h("code", null, name), h("span.hint", null, " ", [field.in, field.required && "required"].filter(Boolean).join(", "))],
    typeOf(schema),
    [inline(field.description ?? schema.description ?? ""),
      schema.default != null && h("span.hint", null, ` Default: ${JSON.stringify(schema.default)}`)],
  ]));
}

export function describeSchema(schema = {}) {
  if (!schema.properties) return h("p", null, typeOf(schema));
  return fieldTable(Object.entries(schema.properties).map(([name, each]) =>
    ({ name, schema: each, required: schema.required?.includes(name) })));
}
