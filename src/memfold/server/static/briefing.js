// What the agent knows: the briefing that a new session gets, each statement with its source and history.

import { get, keep, link } from "./client.js";
import { arrange, during, h, heading, problem, prose, reusing, tag, updater } from "./dom.js";
import { addButton, factActions } from "./editing.js";
import { noFacts } from "./facts.js";
import { count, date, whole } from "./format.js";
import { live } from "./live.js";
import { traceable } from "./sources.js";
import { allFacts, histories, isOver, origin } from "./statements.js";

const ASIDE = 6;
/** So many other versions stand under a statement. More would bury what holds. */
const VERSIONS = 2;

/** A version that does not hold, or one that the briefing lacks. */
function version(fact) {
  const span = isOver(fact) ? `${fact.state} on ${date(fact.valid_to)}` : `holds from ${date(fact.valid_from)}`;
  return h(`div.${fact.state}`, traceable(fact, h("small", `${origin(fact.sources)} · ${span}`)));
}

function statement([fact, ...others]) {
  const about = [origin(fact.sources), `since ${date(fact.valid_from)}`, fact.key, fact.uncertain && "uncertain"];
  const note = h("small", tag(fact.kind), fact.pinned && tag("pinned"), about.filter(Boolean).join(" · "));
  return h(
    "div.statement",
    h("div.row.wrap", h("div.grow", traceable(fact, note)), factActions(fact)),
    others.length > 0 && h("div.history", others.slice(0, VERSIONS).map(version)),
    others.length > VERSIONS &&
      h("a.history", { href: link("facts", { filter: fact.key ?? fact.text }) }, `All ${others.length + 1} versions`),
  );
}

/** A row of the briefing's own text. */
function row({ text, sources, versions }) {
  if (versions) return statement(versions);
  if (text.startsWith("## ")) return h("h2", text.slice(3));
  if (!sources.length) return text.startsWith("- ") ? h("p.muted", text.slice(2)) : h("h3", text.replace(/:$/, ""));
  const words = text.replace(/^- |^ +/, "");
  const line = traceable({ text: words, sources }, null, [prose(words), h("span.origin", origin(sources))]);
  return h(text.startsWith(" ") ? "div.outcome" : "div", line);
}

function aside({ title, note, facts, total }) {
  const rest = total > facts.length && h("a", { href: link("facts") }, `${whole(total - facts.length)} more`);
  return h("section.card", h("h2", title), h("p.muted", note), facts.map(version), rest);
}

/** `told` has the ids of the briefing's statements, and of their other versions. */
function asides(facts, told) {
  const ended = facts.filter((fact) => isOver(fact) && !told.has(fact.id));
  ended.sort((a, b) => Date.parse(b.valid_to) - Date.parse(a.valid_to));
  const untold = facts.filter((fact) => fact.state === "current" && !told.has(fact.id)).toReversed();
  return [
    ["Holds, but is not in the briefing", "The agent gets these only through recall.", untold],
    ["Holds later", "The agent is told once the date has come.", facts.filter((fact) => fact.state === "upcoming")],
    ["No longer holds", "Ended, with nothing in the briefing in their place.", ended],
  ]
    .filter(([, , found]) => found.length)
    .map(([title, note, found]) => ({ title, note, facts: found.slice(0, ASIDE), total: found.length }));
}

export async function briefing(values) {
  const budget = h("input", { type: "number", min: 1, max: 1e9, required: true, value: Number(values.budget) || 2000 });
  let tokens = budget.value;
  const [page, body, cards, size, exact] = [h("div"), h("article.card.briefing"), h("div.cards"), h("p.muted"), h("pre")];
  const sent = h("section.card", h("details", h("summary", "The text as it is sent"), exact), size);
  const both = h("div.knows", body, cards);
  const [rows, sides] = [reusing(row), reusing(aside)];

  function draw([found, facts]) {
    const versions = new Map(histories(facts).map((each) => [each[0].id, each]));
    const shown = found.rows.map((each) => ({ ...each, versions: versions.get(each.fact) }));
    arrange(body, shown.length ? rows(shown) : h("p.muted", "A new session is told nothing."));
    const told = new Set(shown.flatMap((each) => each.versions?.map(({ id }) => id) ?? each.fact));
    arrange(cards, sent, sides(asides(facts, told)));
    exact.textContent = found.text;
    size.textContent = `About ${count(found.tokens, "token")}.`;
    arrange(page, shown.length || facts.length ? both : noFacts("The agent knows nothing yet"));
  }
  const update = updater(() => Promise.all([get("dashboard/briefing", { budget: tokens }), allFacts()]), draw);
  budget.onchange = () => {
    if (!budget.reportValidity()) return;
    keep({ budget: (tokens = budget.value) });
    during(page, update()).catch((error) => page.prepend(problem(error)));
  };
  await update();
  return [
    heading(
      "What the agent knows",
      "The briefing that a new session gets. Click a statement to see the events that it came from.",
      h("label", "Budget", budget),
      addButton(),
    ),
    live(page, update),
  ];
}
