// What the agent knows: the briefing that a new session gets, each statement with its source and history.

import { get, keep, link } from "./client.js";
import { arrange, during, h, heading, problem, prose, reusing, tag, updater } from "./dom.js";
import { doubtful } from "./doubtful.js";
import { addButton, factActions, strikeButton } from "./editing.js";
import { noFacts } from "./facts.js";
import { count, date, whole } from "./format.js";
import { live } from "./live.js";
import { traceable } from "./sources.js";
import { allFacts, endOf, histories, isOver, origin, whyEnded } from "./statements.js";

const ASIDE = 6;
/** So many other versions stand under a statement. More would bury what holds. */
const VERSIONS = 2;

/** A version that does not hold, or one that the briefing lacks. */
function version(fact) {
  const span = isOver(fact) ? `${fact.state} on ${date(endOf(fact))}` : `holds from ${date(fact.valid_from)}`;
  const note = h("small", [origin(fact.sources), span, whyEnded(fact)].filter(Boolean).join(" · "));
  return h(`div.${fact.state}`, traceable(fact, note));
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
function row({ text, line, sources, versions }, task) {
  if (versions) return statement(versions);
  if (text.startsWith("## ")) return h("h2", text.slice(3));
  if (!sources.length) return text.startsWith("- ") ? h("p.muted", text.slice(2)) : h("h3", text.replace(/:$/, ""));
  const words = text.replace(/^- |^ +/, "");
  const shown = traceable({ text: words, sources }, null, [prose(words), h("span.origin", origin(sources))]);
  return h("div.row.told", h("div.grow", shown), strikeButton(line, task));
}

function aside({ title, note, facts, total }) {
  const rest = total > facts.length && h("a", { href: link("facts") }, `${whole(total - facts.length)} more`);
  return h("section.card", h("h2", title), h("p.muted", note), facts.map(version), rest);
}

/** `told` has the ids of the briefing's statements, and of their other versions. */
function asides(facts, told) {
  const ended = facts.filter((fact) => isOver(fact) && !told.has(fact.id));
  ended.sort((a, b) => Date.parse(endOf(b)) - Date.parse(endOf(a)));
  const untold = facts.filter((fact) => fact.state === "current" && !told.has(fact.id)).toReversed();
  return [
    ["Holds, but is not in the briefing", "The agent gets these only through recall.", untold],
    ["Holds later", "The agent is told once the date has come.", facts.filter((fact) => fact.state === "upcoming")],
    ["No longer holds", "Ended or lapsed, with nothing in the briefing in their place.", ended],
  ]
    .filter(([, , found]) => found.length)
    .map(([title, note, found]) => ({ title, note, facts: found.slice(0, ASIDE), total: found.length }));
}

export async function briefing(values) {
  const budget = h("input", { type: "number", min: 1, max: 1e9, required: true, value: Number(values.budget) || 2000 });
  let tokens = budget.value;
  const [task, doubts] = [values.task || null, doubtful()];
  const [page, body, cards, size, exact] = [h("div"), h("article.card.briefing"), h("div.cards"), h("p.muted"), h("pre")];
  const sent = h("section.card", h("details", h("summary", "The text as it is sent"), exact), size);
  const both = h("div.knows", body, cards);
  const [rows, sides] = [reusing((each) => row(each, task)), reusing(aside)];

  function draw([found, facts]) {
    const versions = new Map(histories(facts).map((each) => [each[0].id, each]));
    const shown = found.rows.map((each) => ({ ...each, versions: versions.get(each.fact) }));
    arrange(body, shown.length ? rows(shown) : h("p.muted", "A new session is told nothing."));
    const told = new Set(shown.flatMap((each) => each.versions?.map(({ id }) => id) ?? each.fact));
    arrange(cards, doubts.show(facts), sent, sides(asides(facts, told)));
    exact.textContent = found.text;
    size.textContent = `About ${count(found.tokens, "token")}.`;
    arrange(page, shown.length || facts.length ? both : noFacts("The agent knows nothing yet"));
  }
  const update = updater(() => Promise.all([get("dashboard/briefing", { budget: tokens, task }), allFacts()]), draw);
  budget.onchange = () => {
    if (!budget.reportValidity()) return;
    keep({ budget: (tokens = budget.value), task });
    during(page, update()).catch((error) => page.prepend(problem(error)));
  };
  await update();
  return [
    heading(
      "What the agent knows",
      `The briefing that a new session${task ? ` of “${task}”` : ""} gets. Click a line to see the events that it came from.`,
      h("label", "Budget", budget),
      addButton(),
    ),
    live(page, update),
  ];
}
