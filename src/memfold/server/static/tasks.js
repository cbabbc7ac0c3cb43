// Tasks, each with its sessions and their sub-agents.

import { get, link } from "./client.js";
import { arrange, empty, h, heading, pager, tag, updater } from "./dom.js";
import { opening, openingWords } from "./events.js";
import { count, moment } from "./format.js";
import { live } from "./live.js";

const latestFirst = (a, b) => Date.parse(b.last_at) - Date.parse(a.last_at);

/** The named tasks, and each session that has none but has sub-agents. The one last worked on leads. */
async function load() {
  const [listed, titled] = await Promise.all([get("v1/sessions"), get("dashboard/titles")]);
  const titles = new Map(titled);
  const sessions = listed.map((each) => ({ ...each, ...titles.get(each.id) })).sort(latestFirst);
  const ids = new Set(sessions.map(({ id }) => id));
  const byParent = Map.groupBy(sessions, ({ parent }) => (ids.has(parent) ? parent : null));
  const withAgents = (session) => ({ ...session, agents: (byParent.get(session.id) ?? []).map(withAgents) });
  const tops = (byParent.get(null) ?? []).map(withAgents).filter(({ task, agents }) => task || agents.length);
  return [...Map.groupBy(tops, ({ task, id }) => task ?? id)];
}

const item = ({ id, title, parent, events, last_at, agents }) =>
  h(
    "li",
    h("a.session", { href: link("sessions", { session: id }) }, id),
    parent && [" ", tag("sub-agent")],
    h("span.origin", `${count(events, "event")} · ${moment(last_at)}`),
    opening(title ? Promise.resolve(title) : openingWords({ session: id })),
    agents.length > 0 && h("ul", agents.map(item)),
  );

function card([task, sessions]) {
  const list = h("ul");
  const { more, show } = pager(list, item, 5, 50);
  show(sessions);
  const briefing = h("a", { href: link("briefing", { task }) }, "Where it stands");
  return h("section.card.task", h("div.row", h("h2.grow", task), briefing), list, more);
}

export async function tasks() {
  const [results, list] = [h("div"), h("div.cards")];
  const { more, show } = pager(list, card, 20);
  const none = empty("No tasks yet", h("p", "Sessions share one with task=, and a sub-agent names its parent=."));
  const update = updater(load, (found) => (show(found), arrange(results, found.length ? [list, more] : none)));
  await update();
  return [heading("Tasks", "The sessions of each, latest first, with their sub-agents."), live(results, update)];
}
