// The OpenAPI document, as a page.

import { place, quoted, request } from "./client.js";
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
  return h("div.argument", h("code", name), h("span", type(schema)), h("span.muted", note), h("span", about));
}

const sample = ({ name, schema }) => (schema.examples ?? schema.anyOf?.[0].examples)?.[0] ?? name.toUpperCase();

/** Arguments that no schema can require, and without which the example would be refused or would erase. */
const ALSO = { "/v1/forget": { session: "ticket-42", dry_run: true } };

/** A whole request for a shell. The token is left to a variable, so that it is not on the screen. */
function curl(method, path, fields) {
  const scope = fields.some(({ name }) => name === "scope") && { scope: place.scope };
  const needed = fields.filter(({ required }) => required).map((each) => [each.name, sample(each)]);
  const values = { ...scope, ...Object.fromEntries(needed), ...ALSO[path] };
  const url = new URL(path.slice(1), location);
  if (method === "get") url.search = new URLSearchParams(values);
  const lines = [
    `curl ${quoted(url.href)}`,
    sessionStorage.token && '-H "Authorization: Bearer $TOKEN"',
    method === "post" && ["-H 'Content-Type: application/json'", `-d ${quoted(JSON.stringify(values, null, 1).replace(/\n */g, " "))}`],
  ];
  return h("pre.code", lines.flat().filter(Boolean).join(" \\\n  "));
}

const entry = (title, description, fields, ...more) =>
  h(
    "details.message",
    h("summary.row", title, h("span.grow.muted", prose(description))),
    h("div.entry", h("div", fields.map(field)), more),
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
    const [[format, { schema }]] = Object.entries(responses[200].content);
    const result = h("p", "Returns ", h("code", schema ? type(schema) : format));
    const fields = body ? fieldsOf(components.schemas[body]) : parameters;
    return entry(title, description, fields, curl(method, path, fields), result);
  });
  const results = Object.entries(components.schemas)
    .filter(([name]) => !bodies.has(name))
    .map(([name, schema]) => entry(h("code.path", name), schema.description, fieldsOf(schema)));
  const first = h(
    "section.card.cards",
    h("h2", "A first request"),
    h("p.muted", "It logs a message in this scope. ", sessionStorage.token && prose("Set `TOKEN` to your token first.")),
    curl("post", "/v1/append", fieldsOf(components.schemas.Append)),
  );
  return [
    heading(
      "HTTP API",
      "A POST takes a JSON body, and a GET takes a query. In the examples, replace a word in capitals.",
      h("a", { href: "openapi.json" }, "openapi.json"),
    ),
    h(
      "div.cards.reference",
      first,
      h("section.card", h("h2", "Operations"), operations),
      h("section.card", h("h2", "Results"), results),
    ),
  ];
}
