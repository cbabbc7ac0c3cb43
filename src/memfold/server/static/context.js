// A past context: what took up its budget, what became of the earlier steps, and its messages.

import { arrange, h, reusing } from "./dom.js";
import { gist, role, text } from "./events.js";
import { count, whole } from "./format.js";

const PARTS = {
  system: "System prompt",
  briefing: "Briefing",
  state: "Work state",
  recalled: "Recalled",
  recent: "Recent events",
};

/** What a context made of the step at `position`, which is not later than its own. */
export function fateOf({ first, kept, shortened, dropped }, position) {
  if (dropped.includes(position)) return "dropped";
  if (kept.includes(position)) return "kept";
  return shortened.includes(position) ? "shortened" : position < first ? "folded" : "left out";
}

function fidelity({ budget, asked, exact }) {
  if (!asked) return "What an agent would have got, with what memory held when this step was logged or imported. The log has no context that one asked for here.";
  if (budget !== asked) return `What it would have been with this budget. The agent asked for ${whole(asked)}.`;
  if (exact) return "Exactly what the agent was sent: it has the hash that was logged then.";
  if (exact === null) return "Rebuilt from the log, with the agent's own budget and what it had recalled.";
  return "Not quite what the agent was sent: it asked at another step of this turn, read other scopes or counted tokens itself, or memory has changed or been erased.";
}

function sizes(replay) {
  const { context, budget, fates } = replay;
  const parts = Object.entries(PARTS).filter(([name]) => context.parts[name]);
  const share = ([name]) => h(`span.part-${name}`, { style: { width: `${(100 * context.parts[name]) / budget}%` } });
  // An instruction stays in force however early it was given.
  const folded = context.omitted - fates.kept.filter((position) => position < fates.first).length;
  const steps = `${count(fates.kept.length, "step")} kept, ${whole(fates.shortened.length)} shortened`;
  return [
    h(
      "div.row.wrap",
      h("p.grow", h("b.figure", whole(context.tokens)), ` of ${count(budget, "token")}`),
      h("span.fates", `${steps}, ${whole(folded)} folded`, fates.dropped.length && `, ${whole(fates.dropped.length)} dropped`),
    ),
    h("div.meter.budget", parts.map(share)),
    h(
      "div.legend",
      parts.map(([name, label]) => h(`span.key.part-${name}`, label, h("b", whole(context.parts[name])))),
    ),
    h("p.muted.fidelity", fidelity(replay)),
  ];
}

const message = (each) =>
  h(
    "details.message",
    { open: each.role === "memory" || each.last },
    h("summary.row", role(each), h("span.clip.grow", gist(each)), h("span.muted", whole(each.tokens))),
    text(each),
  );

/** Returns a function that shows a replay in `node`. A message that stays the same stays open or closed. */
export function contextView(node) {
  const [list, messages] = [h("div.messages"), reusing(message)];
  return (replay) => {
    arrange(list, messages(replay.messages.map((each, n, all) => ({ ...each, last: n === all.length - 1 }))));
    arrange(node, sizes(replay), list);
  };
}
