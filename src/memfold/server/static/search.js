// What recall() gives an agent for a question.

import { get, keep, link } from "./client.js";
import { empty, h, heading, marked, select, slot, tag } from "./dom.js";
import { afterErasure } from "./erasing.js";
import { moment } from "./format.js";
import { traceable } from "./sources.js";
import { KINDS, origin } from "./statements.js";

function row({ text, sources, kind, role, speaker, ended, at, score }, mark) {
  const about = [speaker, origin(sources), moment(at), `score ${score.toFixed(2)}`].filter(Boolean).join(" · ");
  const note = h("small", tag(role ?? kind), ended && tag("ended", "no longer holds"), about);
  const place = { session: sources[0].session, event: sources[0].id };
  return h(
    "div.hit",
    traceable({ text: text.parts.join(""), sources, mark }, note, marked(text.parts)),
    kind === "event" && h("a", { href: link("sessions", place) }, "Timeline"),
  );
}

async function hits(query, kind) {
  if (!query.trim()) return empty("Ask as an agent would", h("p", "A question, a few words, a file's name or an id."));
  const found = await get("dashboard/search", { query, kind: kind || null });
  if (!found.length) return empty("Nothing found", h("p", "Try other words. Old tool output leaves the index first."));
  return h("div.card.hits", ...found.map((hit) => row(hit, query)));
}

export async function search({ query = "", kind = "" }) {
  const results = h("div", await hits(query, kind));
  const show = slot(results);
  const input = h("input.grow", { type: "search", placeholder: "Search", "aria-label": "Search", value: query });
  const choices = [["", "Everything"], ...["event", "summary", ...KINDS].map((each) => [each, each])];
  const kinds = select("Kind", choices, kind, run);
  function run() {
    keep({ query: input.value, kind: kinds.value });
    show(hits(input.value, kinds.value));
  }
  afterErasure(results, run);
  const onsubmit = (event) => (event.preventDefault(), run());
  return [
    heading("Search", "Facts, summaries and events, best first, as an agent recalls them."),
    h("form.row.ask", { onsubmit }, input, kinds, h("button.primary", "Search")),
    results,
  ];
}
