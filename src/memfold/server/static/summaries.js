// The project → week → day → session tree, and the summary of the chosen node.

import { get, link } from "./client.js";
import { empty, h, heading, paged } from "./dom.js";
import { opening, traceable } from "./events.js";
import { day, week, whole } from "./format.js";

const LEVELS = ["project", "week", "day", "chunk"];
const SECTIONS = {
  goal: "Asked",
  constraints: "Constraints",
  preferences: "Preferences",
  done: "Done",
  decisions: "Decided",
  facts: "Learnt",
  failures: "Failed",
  outputs: "Outputs",
  todos: "Still to do",
  questions: "Open questions",
};
const STATUSES = {
  extractive: "Quoted from the events",
  pending: "Waiting for the model",
  model: "Written by the model",
  degraded: "Degraded",
};

/** A chunk's key is its session's name, and the position at which it starts. */
function spanOf(key) {
  const mark = key.lastIndexOf("#");
  return { session: key.slice(0, mark), step: Number(key.slice(mark + 1)) };
}

function title(level, key) {
  if (level !== "chunk") return { project: () => "Project", week, day }[level](key);
  const { session, step } = spanOf(key);
  return step ? `${session}, from step ${whole(step + 1)}` : session;
}

export function summaryCard(name, summary, ...tools) {
  if (!summary)
    return h("div.card", empty("No summary", h("p", "It has expired, or its events were forgotten.")), tools);
  const status = [STATUSES[summary.status], summary.reason].filter(Boolean).join(": ");
  const sections = [...Map.groupBy(summary.lines, (line) => line.section)].map(([section, lines]) => {
    const list = h("div");
    return [h("h3", SECTIONS[section] ?? section), list, paged(list, lines, (line) => traceable(line), 6, Infinity)];
  });
  const head = h("div.row", h("h2.grow", name), tools, h("span.tag", { "data-role": summary.status }, status));
  return h("article.card.summary", head, sections.length ? sections : h("p.muted", "Nothing worth keeping was said."));
}

/** `path` holds the chosen key of each level, and `found` their summaries. Only that branch is open. */
function node(path, found, keys) {
  const depth = keys.length - 1;
  const [level, key] = [LEVELS[depth], keys[depth]];
  const open = key === path[depth];
  const href = link("summaries", { week: keys[1], day: keys[2], chunk: keys[3] });
  const state = { href, "aria-current": open && depth === path.length - 1, "aria-expanded": depth < 3 && String(open) };
  const name = title(level, key);
  const item = h("li", h("a", state, depth < 3 ? name : [opening(spanOf(key)), h("small", name)]));
  if (open && depth < 3 && found[depth]) {
    const list = h("ul");
    const children = depth < 2 ? found[depth].children.toReversed() : found[depth].children;
    const size = 30 + children.indexOf(path[depth + 1]);
    item.append(
      list,
      paged(list, children, (child) => node(path, found, [...keys, child]), size),
    );
  }
  return item;
}

export async function summaries(values) {
  const path = ["project", values.week, values.day, values.chunk].filter(Boolean);
  const found = await Promise.all(path.map((key, depth) => get("v1/summary", { level: LEVELS[depth], key })));
  if (!found[0]) return empty("No summaries yet", h("p", "They appear as soon as a session has an event."));
  const timeline = values.chunk && h("a", { href: link("sessions", spanOf(values.chunk)) }, "Timeline");
  return [
    heading(
      "Summaries",
      "From the whole project down to one session. Click a line to see the events that it came from.",
    ),
    h(
      "div.split",
      h("nav.card.tree", { "aria-label": "Summaries" }, h("ul", node(path, found, ["project"]))),
      summaryCard(title(LEVELS[path.length - 1], path.at(-1)), found.at(-1), timeline),
    ),
  ];
}
