// Facts, each with its other versions and when it expires.

import { command, keep } from "./client.js";
import { arrange, empty, h, heading, select, table, tag, updater } from "./dom.js";
import { addButton, factActions } from "./editing.js";
import { date, fromNow, moment } from "./format.js";
import { live } from "./live.js";
import { traceable } from "./sources.js";
import { allFacts, histories, isOver, KINDS, origin, whyEnded } from "./statements.js";

function row(fact, place) {
  const used = fact.last_used_at && h("small", `last used ${date(fact.last_used_at)}`);
  const expiry = fact.expires_at ? [fromNow(fact.expires_at), h("small", date(fact.expires_at))] : "never";
  const notes = [origin(fact.sources), fact.key, fact.version > 1 && `version ${fact.version}`];
  const note = h("small", [...notes, fact.uncertain && "uncertain", whyEnded(fact)].filter(Boolean).join(" · "));
  const holds = fact.state === "current";
  return h(
    `tr.${fact.state}${place ? ".version" : ""}`,
    h("td.wide", traceable(fact, note)),
    h("td", tag(holds ? fact.kind : fact.state), fact.pinned && !isOver(fact) && [" ", tag("pinned")]),
    h("td", { "data-label": "Importance" }, fact.importance.toFixed(2)),
    h("td", { "data-label": "From" }, moment(fact.valid_from), fact.valid_to ? h("small", `until ${moment(fact.valid_to)}`) : used),
    h("td.expiry", { "data-label": "Expires" }, expiry),
    h("td", factActions(fact)),
  );
}

export const noFacts = (title) =>
  empty(
    title,
    h("p", "Facts come from remember(), from rules that users state, and from the model if one is set."),
    h("pre.code", command("remember", "The database is on port 5433")),
  );

export async function facts({ filter = "", kind = "" }) {
  let all = [];
  const results = h("div");
  const list = table(["Fact", "Kind", "Importance", "Holds from", "Expires", ""], (versions) => versions.map(row), 50);
  function show(change) {
    ({ filter, kind } = { filter, kind, ...change });
    if (change) keep({ filter, kind });
    const matches = (fact) =>
      (!kind || fact.kind === kind) && `${fact.text} ${fact.key ?? ""}`.toLowerCase().includes(filter.toLowerCase());
    const shown = all.filter((versions) => versions.some(matches));
    list.show(shown);
    arrange(results, shown.length ? list.node : all.length ? empty("No fact matches") : noFacts("No facts yet"));
  }
  const update = updater(allFacts, (found) => {
    all = histories(found).sort((a, b) => isOver(a[0]) - isOver(b[0]));
    show();
  });
  await update();
  const oninput = (event) => show({ filter: event.target.value });
  return [
    heading(
      "Facts",
      "What holds, newest first, each with its other versions. Then what has ended.",
      h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", value: filter, oninput }),
      select("Kind", [["", "Every kind"], ...KINDS.map((each) => [each, each])], kind, (kind) => show({ kind })),
      addButton(),
    ),
    live(results, update),
  ];
}
