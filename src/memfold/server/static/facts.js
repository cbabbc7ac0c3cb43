// Facts, each with what it replaced and when it expires.

import { get, keep } from "./client.js";
import { empty, h, heading, select, table } from "./dom.js";
import { traceable } from "./events.js";
import { date, fromNow, moment } from "./format.js";

export const KINDS = ["fact", "preference", "rule", "decision", "artifact"];

function row(fact) {
  const used = fact.last_used_at && h("small", `last used ${date(fact.last_used_at)}`);
  const expiry = fact.expires_at ? [fromNow(fact.expires_at), h("small", date(fact.expires_at))] : "never";
  const notes = [fact.key, fact.version > 1 && `version ${fact.version}`, fact.uncertain && "uncertain"];
  return h(
    fact.valid_to ? "tr.replaced" : "tr",
    h("td.wide", traceable(fact, h("small", notes.filter(Boolean).join(" · ")))),
    h("td", h("span.tag", { "data-role": !fact.valid_to && fact.kind }, fact.valid_to ? "replaced" : fact.kind)),
    h("td", fact.importance.toFixed(2)),
    h("td", moment(fact.valid_from), fact.valid_to ? h("small", `until ${moment(fact.valid_to)}`) : used),
    h("td", expiry),
  );
}

/** Each newest version, followed by the versions that it replaced. */
function histories(found) {
  const ids = new Set(found.map((fact) => fact.id));
  const earlier = Map.groupBy(found, (fact) => (ids.has(fact.replaced_by) ? fact.replaced_by : null));
  return (earlier.get(null) ?? []).toReversed().map((newest) => {
    const versions = new Set([newest]);
    for (const fact of versions) earlier.get(fact.id)?.forEach((old) => versions.add(old));
    return [...versions];
  });
}

export async function facts({ filter = "", kind = "" }) {
  const all = histories(await get("v1/facts", { history: true }));
  if (!all.length) {
    const advice = h("p", "They come from remember(), from rules that users state, and from the model if one is set.");
    return empty("No facts yet", advice, h("pre.code", 'memfold remember "The database is on port 5433"'));
  }
  const results = h("div");
  function show(change) {
    ({ filter, kind } = { filter, kind, ...change });
    if (change) keep({ filter, kind });
    const matches = (fact) =>
      (!kind || fact.kind === kind) && `${fact.text} ${fact.key ?? ""}`.toLowerCase().includes(filter.toLowerCase());
    const shown = all.filter((versions) => versions.some(matches));
    const titles = ["Fact", "Kind", "Importance", "Holds since", "Expires"];
    results.replaceChildren(
      shown.length ? table(titles, shown, (versions) => versions.map(row), 50) : empty("No fact matches"),
    );
  }
  show();
  const oninput = (event) => show({ filter: event.target.value });
  return [
    heading(
      "Facts",
      "What holds now, newest first, each with the versions that it replaced.",
      h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", value: filter, oninput }),
      select("Kind", [["", "Every kind"], ...KINDS.map((each) => [each, each])], kind, (kind) => show({ kind })),
    ),
    results,
  ];
}
