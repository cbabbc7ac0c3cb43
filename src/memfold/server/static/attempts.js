// The tool calls that the agent has tried, how they went, and what worked in their place.

import { keep, post } from "./client.js";
import { arrange, during, empty, h, heading, problem, prose, select, table, tag, updater } from "./dom.js";
import { moment, whole } from "./format.js";
import { live } from "./live.js";
import { traceable } from "./sources.js";

const MOST = 500;
const OUTCOMES = [
  ["", "Every call"],
  ["failed", "Still failing"],
];

function row({ tool, arguments: given, failed, error, count, last_at, worked_instead, sources }) {
  const text = `${tool} ${typeof given === "string" ? given : JSON.stringify(given)}`;
  const notes = [
    error && h("small.error", error),
    worked_instead && h("small.instead", "Worked instead: ", prose(worked_instead)),
  ];
  return h(
    "tr",
    h("td.wide", traceable({ text, sources }, notes, h("code.clip", text))),
    h("td", tag(failed ? "failing" : "works")),
    h("td", { "data-label": "Times" }, whole(count)),
    h("td", moment(last_at)),
  );
}

export async function attempts({ outcome = "" }) {
  const results = h("div");
  const list = table(["Call", "Now", "Times", "Last made"], row, 50);
  const load = () => post("v1/attempts", { failed: outcome === "failed" || null, limit: MOST });
  const update = updater(load, (found) => {
    list.show(found);
    arrange(results, found.length ? list.node : empty(outcome ? "No call is failing" : "No tool calls yet"));
  });
  await update();
  function choose(chosen) {
    keep({ outcome: (outcome = chosen) });
    during(results, update()).catch((error) => results.prepend(problem(error)));
  }
  const note = `The latest ${MOST} tool calls, with like ones counted together.`;
  return [heading("Attempts", note, select("Outcome", OUTCOMES, outcome, choose)), live(results, update)];
}
