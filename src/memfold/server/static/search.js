// What recall() gives an agent for a question.

import { keep, post } from "./client.js";
import { empty, h, heading, marked, select, slot } from "./dom.js";
import { traceable } from "./events.js";
import { KINDS } from "./facts.js";
import { moment } from "./format.js";

async function hits(query, kind) {
  if (!query.trim()) return empty("Ask as an agent would", h("p", "A question, a few words, a file's name or an id."));
  const found = await post("v1/recall", { query, kind: kind || null, limit: 30 });
  const about = (hit) =>
    h(
      "small",
      h("span.tag", { "data-role": hit.kind }, hit.kind),
      ` ${moment(hit.at)} · score ${hit.score.toFixed(2)}`,
    );
  if (!found.length) return empty("Nothing found", h("p", "Try other words. Old tool output leaves the index first."));
  const words = new RegExp(`(${query.match(/[\p{L}\p{N}]{4,}/gu)?.join("|") ?? "(?!)"})`, "iu");
  return h(
    "div.card.hits",
    found.map((hit) => traceable(hit, about(hit), marked(hit.text, words, "mark"))),
  );
}

export async function search({ query = "", kind = "" }) {
  const results = h("div", await hits(query, kind));
  const show = slot(results);
  const input = h("input.grow", { type: "search", placeholder: "Search", "aria-label": "Search", value: query });
  const kinds = select(
    "Kind",
    [["", "Everything"], ...["event", "summary", ...KINDS].map((each) => [each, each])],
    kind,
    run,
  );
  function run() {
    keep({ query: input.value, kind: kinds.value });
    show(hits(input.value, kinds.value));
  }
  const onsubmit = (event) => (event.preventDefault(), run());
  return [
    heading("Search", "Facts, summaries and events, best first, exactly as an agent recalls them."),
    h("form.row.ask", { onsubmit }, input, kinds, h("button.primary", "Search")),
    results,
  ];
}
