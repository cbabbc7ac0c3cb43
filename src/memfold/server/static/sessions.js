// The list of a scope's sessions.

import { get, keep, link } from "./client.js";
import { arrange, during, empty, h, heading, marked, problem, select, table, tag, updater } from "./dom.js";
import { opening, openingWords } from "./events.js";
import { bytes, count, moment, whole } from "./format.js";
import { live } from "./live.js";
import { timeline } from "./timeline.js";

const TYPING_MS = 250;
const byName = new Intl.Collator("en", { numeric: true }).compare;
const ORDERS = new Map([
  ["latest", ["Latest first", (a, b) => Date.parse(b.last_at) - Date.parse(a.last_at)]],
  ["oldest", ["Oldest first", (a, b) => Date.parse(a.first_at) - Date.parse(b.first_at)]],
  ["events", ["Most events", (a, b) => b.events - a.events]],
  ["size", ["Largest", (a, b) => b.bytes - a.bytes]],
  ["name", ["By name", (a, b) => byName(a.id, b.id)]],
]);

/** The step that has the filter's words, or else how the session begins. */
async function words({ id: session, step, mark }) {
  if (step == null) return openingWords({ session });
  const { steps } = await get("dashboard/steps", { session, start: step, limit: 1, mark });
  return marked(steps[0].text.parts);
}

/** Those whose name has `filter`, and those that say all of its words. */
async function matching(filter) {
  const [all, saying] = await Promise.all([get("v1/sessions"), filter ? get("dashboard/saying", { words: filter }) : []]);
  const steps = new Map(saying);
  const found = all.filter(({ id }) => steps.has(id) || id.toLowerCase().includes(filter.toLowerCase()));
  return { total: all.length, found: found.map((each) => ({ ...each, step: steps.get(each.id), mark: filter })) };
}

export async function sessions(values) {
  if (values.session) return timeline(values);
  let { filter = "", sort } = values;
  if (!ORDERS.has(sort)) sort = "latest";

  const lines = new Map();
  function line(session) {
    const key = JSON.stringify([session.id, session.mark]);
    const old = lines.get(key);
    // A session that grows gets a new row. Its line stays meanwhile, so that it does not blink.
    if (old) words(session).then((found) => old.replaceChildren(h("span", found)), () => {});
    return old ?? lines.set(key, opening(words(session))).get(key);
  }
  const row = (session) =>
    h(
      "tr",
      h(
        "td.wide",
        h("a.session", { href: link("sessions", { session: session.id, step: session.step }) }, session.id),
        line(session),
      ),
      h("td", whole(session.events)),
      h("td", bytes(session.bytes)),
      h("td", moment(session.last_at)),
      h("td", tag(session.ended ? "ended" : "open")),
    );
  const list = table(["Session", "Events", "Size", "Last event", "State"], row, 20);
  const [results, number] = [h("div"), h("span")];

  function draw({ total, found }) {
    number.textContent = (found.length < total ? `${whole(found.length)} of ` : "") + count(total, "session");
    list.show(found);
    const advice = h("p", "A session appears with its first event.");
    arrange(results, found.length ? list.node : total ? empty("No session matches") : empty("No sessions yet", advice));
  }
  async function load() {
    const { total, found } = await matching(filter.trim());
    return { total, found: found.sort(ORDERS.get(sort)[1]) };
  }
  const update = updater(load, draw);
  await update();

  function change(given) {
    const mine = ({ filter, sort } = { filter, sort, ...given });
    keep(mine);
    const typed = new Promise((done) => setTimeout(done, "filter" in given ? TYPING_MS : 0));
    const updated = typed.then(() => mine.filter === filter && update());
    during(results, updated).catch((error) => results.prepend(problem(error)));
  }
  const oninput = ({ target }) => change({ filter: target.value });
  const orders = [...ORDERS].map(([key, [label]]) => [key, label]);
  return [
    heading(
      "Sessions",
      [number, ". Open one to see the context at each step."],
      h("input", { type: "search", placeholder: "Name or words", "aria-label": "Filter", value: filter, oninput }),
      select("Sort", orders, sort, (sort) => change({ sort })),
    ),
    live(results, update),
  ];
}
