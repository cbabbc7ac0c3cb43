// Erasing, in three steps: what would go, the erasure, and its receipt.

import { action, ask, write } from "./action.js";
import { h, paged } from "./dom.js";
import { eventCard } from "./events.js";
import { count } from "./format.js";
import { allFacts } from "./statements.js";

const STORES = { archive: "the archive", views: "the views", redis: "Redis", aof: "Redis's append-only file" };
const NOT_YET = {
  redis: "The session was written to meanwhile, so Redis may still hold some of it. Erase it again.",
  files: "Something is reading the store's files. The worker wipes them once it has gone.",
  aof: "If Redis keeps an append-only file, the words stay in it until BGREWRITEAOF has run.",
};

const name = ({ session, id }) => JSON.stringify([session, id]);

/** One receipt for several `targets`, which are arguments of `forget`. One that has gone already does no harm. */
async function forget(targets, dry_run) {
  const receipts = [];
  for (const target of targets) {
    const halfway = (error) => {
      if (dry_run || !receipts.length) throw error;
      throw Error(`${receipts.length} of ${targets.length} are erased. Press Erase to go on. ${error.message}`);
    };
    receipts.push(await write("forget", { ...target, dry_run }).catch(halfway));
  }
  const all = (field) => receipts.flatMap((receipt) => receipt[field]);
  const total = (what) => receipts.reduce((sum, { removed }) => sum + (removed[what] ?? 0), 0);
  const checked = receipts[0].checked.filter((store) => receipts.every((each) => each.checked.includes(store)));
  return { events: all("events"), facts: all("facts"), stillIn: all("still_in"), total, checked };
}

function section(title, items, render, selector = "div.cards") {
  const list = h(selector);
  return items.length > 0 && [h("h3", title), list, paged(list, items, render, selector === "ul" ? 20 : 3)];
}

const factList = (title, facts) => section(title, facts, (fact) => h("li", { dir: "auto" }, fact.text), "ul");

async function preview(targets) {
  const [plan, facts] = await Promise.all([forget(targets, true), allFacts()]);
  const events = new Set(plan.events.map(name));
  // A fact that rests on two of the targets is in the plan of neither.
  const going = facts.filter(({ id, sources }) => plan.facts.includes(id) || sources.every((s) => events.has(name(s))));
  const holding = new Set(going.filter((fact) => fact.state === "current").map((fact) => fact.id));
  const returning = facts.filter((fact) => holding.has(fact.replaced_by) && !going.includes(fact));
  const amount = `${count(plan.total("events"), "event")} and ${count(Math.max(going.length, plan.total("facts")), "fact")}`;
  return [
    h("p", h("b", amount), " will go for good, with all that was made from them. This cannot be undone."),
    factList("Facts that will go", going),
    factList("Was replaced by one of them, and will hold again", returning),
    section("Events that will go", plan.events, eventCard),
    section("Its words will stay in these events", plan.stillIn, eventCard),
  ];
}

async function carryOut(targets) {
  const { total, checked, stillIn } = await forget(targets, false);
  document.querySelector("dialog").close(); // The drawer of sources may show what has gone.
  dispatchEvent(new Event("erased"));
  const clean = new Set(checked.map((store) => (store === "cache" ? "files" : store)));
  const stores = checked.map((store) => STORES[store] ?? `the worker's ${store}`);
  // An adapter's own copy of a message goes with that message, and so is in no receipt of its own.
  const events = Math.max(total("events"), targets.filter(({ event }) => event).length);
  return [
    h("p", { role: "status" }, h("b", `Erased ${count(events, "event")} and ${count(total("facts"), "fact")}.`)),
    h("p.muted", `Checked and found clean: ${stores.join(", ")}.`),
    Object.entries(NOT_YET).map(([store, advice]) => !clean.has(store) && h("p.caution", advice)),
    section("Its words are still in these events", stillIn, (source) => eventCard(source, { tools: eraseEvent })),
  ];
}

export function eraseButton(label, title, targets) {
  const open = () => ask({ title, fields: preview(targets), verb: "Erase", danger: true, act: () => carryOut(targets) });
  return action("button.danger", label, open);
}

export const targetOf = ({ session, id }) => ({ session, event: id });

export const eraseEvent = (event) => eraseButton("Erase", "Erase this event", [targetOf(event)]);

export const eraseFact = (fact) => eraseButton("Erase", "Erase this fact", [{ fact: fact.id }]);

export const eraseSession = (session) => eraseButton("Erase session", `Erase the session ${session}`, [{ session }]);

/** For a page that costs too much to keep live: calls `update` after each erasure, while `node` is in the page. */
export function afterErasure(node, update) {
  const listener = () => (node.isConnected ? update() : removeEventListener("erased", listener));
  addEventListener("erased", listener);
}
