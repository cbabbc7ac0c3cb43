// The project → week → day → session tree, and the summary of the chosen node.

import { get, keep, link } from "./client.js";
import { arrange, empty, h, heading, onShown, paged, pager, reusing, reveal, tag, updater } from "./dom.js";
import { opening, openingWords } from "./events.js";
import { day, week, whole } from "./format.js";
import { live } from "./live.js";
import { traceable } from "./sources.js";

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

/** A chunk whose first event is erased starts later, and so has another key. */
function successor(key, siblings) {
  const { session, step } = spanOf(key);
  return siblings.find((each) => spanOf(each).session === session && spanOf(each).step > step);
}

function title(level, key) {
  if (level !== "chunk") return { project: () => "Project", week, day }[level](key);
  const { session, step } = spanOf(key);
  return step ? `${session}, from step ${whole(step + 1)}` : session;
}

/** A card that `show` fills with a summary. A section that the reader has opened stays open. */
export function summaryView(name, ...tools) {
  const [node, sections] = [h("article.card.summary"), new Map()];
  function section([key, lines]) {
    if (!sections.has(key)) {
      const list = h("div");
      sections.set(key, { head: h("h3", SECTIONS[key] ?? key), list, ...pager(list, traceable, 6, Infinity) });
    }
    const { head, list, more, show } = sections.get(key);
    show(lines);
    return [head, list, more];
  }
  function show(summary) {
    if (!summary) return arrange(node, empty("No summary", h("p", "It has expired, or its events were forgotten.")), tools);
    const status = [STATUSES[summary.status], summary.reason].filter(Boolean).join(": ");
    const found = [...Map.groupBy(summary.lines, (line) => line.section)].map(section);
    const head = h("div.row", h("h2.grow", name), tools, tag(summary.status, status));
    arrange(node, head, found.length ? found : h("p.muted", "Nothing worth keeping was said."));
  }
  return { node, show };
}

/** `path` holds the chosen key of each level, and `found` their children. Only that branch is open. */
function node(path, found, keys) {
  const depth = keys.length - 1;
  const [level, key] = [LEVELS[depth], keys[depth]];
  const open = key === path[depth];
  const href = link("summaries", { week: keys[1], day: keys[2], chunk: keys[3] });
  const state = { href, "aria-current": open && depth === path.length - 1, "aria-expanded": depth < 3 && String(open) };
  const name = title(level, key);
  const item = h("li", h("a", state, depth < 3 ? name : [opening(openingWords(spanOf(key))), h("small", name)]));
  if (open && depth < 3 && found[depth]) {
    const list = h("ul");
    const children = depth < 2 ? found[depth].toReversed() : found[depth];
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
  const timeline = values.chunk && h("a", { href: link("sessions", spanOf(values.chunk)) }, "Timeline");
  const [view, tree] = [h("div"), h("nav.card.tree", { "aria-label": "Summaries" })];
  const card = summaryView(title(LEVELS[path.length - 1], path.at(-1)), timeline);
  const both = h("div.split", tree, card.node);
  const branches = reusing((children) => h("ul", node(path, children, ["project"])));
  function draw(found) {
    if (!found[0]) return arrange(view, empty("No summaries yet", h("p", "They appear with a session's first event.")));
    arrange(tree, branches([found.map((summary) => summary?.children)]));
    card.show(found.at(-1));
    arrange(view, both);
  }
  async function load() {
    const found = await Promise.all(path.map((key, depth) => get("v1/summary", { level: LEVELS[depth], key })));
    const moved = values.chunk && !found[3] && successor(path[3], found[2]?.children ?? []);
    if (!moved || moved === path[3]) return found;
    keep({ ...values, chunk: (path[3] = moved) });
    return load();
  }
  const update = updater(load, draw);
  await update();
  const scrolled = document.querySelector(".tree")?.scrollTop ?? 0; // Of the tree that was clicked, which this replaces.
  onShown(tree, () => ((tree.scrollTop = scrolled), reveal(tree)));
  return [
    heading(
      "Summaries",
      "From the whole project down to one session. Click a line to see the events that it came from.",
    ),
    live(view, update),
  ];
}
