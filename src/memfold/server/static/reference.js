// The OpenAPI document, as a page.

import { request } from "./client.js";
import { h, heading, prose } from "./dom.js";

const nameOf = (reference) => reference.split("/").at(-1);

function type(schema) {
  if (schema.$ref) return nameOf(schema.$ref);
  if (schema.anyOf)
    return schema.anyOf
      .map(type)
      .filter((name) => name !== "null")
      .join(" or ");
  if (schema.enum) return schema.enum.join(", ");
  return schema.items ? `list of ${type(schema.items)}` : (schema.type ?? "any");
}

const fieldsOf = ({ properties = {}, required = [] }) =>
  Object.entries(properties).map(([name, schema]) => ({ name, schema, required: required.includes(name) }));

function field({ name, schema, required }) {
  const note = required ? "required" : schema.default != null && `default ${JSON.stringify(schema.default)}`;
  const about = prose(schema.description ?? schema.anyOf?.[0].description);
  return h("tr", h("td", h("code", name)), h("td", type(schema)), h("td.muted", note), h("td", about));
}

const entry = (title, description, fields, ...more) =>
  h(
    "details.message",
    h("summary.row", title, h("span.grow.muted", prose(description))),
    h("table.fields", fields.map(field)),
    more,
  );

export async function reference() {
  const { paths, components } = await request("openapi.json");
  const json = (part) => part.content["application/json"].schema;
  const bodies = new Set();
  const operations = Object.entries(paths).map(([path, methods]) => {
    const [[method, { description, requestBody, parameters = [], responses }]] = Object.entries(methods);
    const body = requestBody && nameOf(json(requestBody).$ref);
    bodies.add(body);
    const title = [h("span.tag", { "data-role": method }, method.toUpperCase()), h("code.path", path)];
    const result = h("p", "Returns ", h("code", type(json(responses[200]))));
    return entry(title, description, body ? fieldsOf(components.schemas[body]) : parameters, result);
  });
  const results = Object.entries(components.schemas)
    .filter(([name]) => !bodies.has(name))
    .map(([name, schema]) => entry(h("code.path", name), schema.description, fieldsOf(schema)));
  return [
    heading(
      "HTTP API",
      "A POST takes a JSON body, and a GET takes a query.",
      h("a", { href: "openapi.json" }, "openapi.json"),
    ),
    h(
      "div.cards",
      h("section.card", h("h2", "Operations"), operations),
      h("section.card", h("h2", "Results"), results),
    ),
  ];
}
