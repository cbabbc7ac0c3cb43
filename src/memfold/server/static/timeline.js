// A session's steps, a page at a time, and the context just after the chosen one.

import { get, keep, link } from "./client.js";
import { empty, h, heading, problem, slot } from "./dom.js";
import { openSources, role, text } from "./events.js";
import { clock, count, moment, whole } from "./format.js";
import { summaryCard } from "./summaries.js";

const PAGE = 100;
const PARTS = {
  system: "System prompt",
  briefing: "Briefing",
  state: "Work state",
  recalled: "Recalled",
  recent: "Recent events",
};

async function contextAt(step, budget) {
  const context = await get("dashboard/context", { session: step.session, as_of: step.id, budget });
  const parts = Object.entries(PARTS).filter(([name]) => context.parts[name]);
  const share = ([name]) => h(`span.part-${name}`, { style: { width: `${(100 * context.parts[name]) / budget}%` } });
  const folded = context.omitted ? `${count(context.omitted, "earlier event")} folded away` : "Nothing folded away";
  const message = (each, index) =>
    h(
      "details.message",
      { open: each.role === "memory" || index === context.messages.length - 1 },
      h("summary.row", role(each), h("span.clip.grow", each.text.slice(0, 200)), h("span.muted", whole(each.tokens))),
      text(each),
    );
  return [
    h(
      "div.row",
      h("p.grow", h("b.figure", whole(context.tokens)), ` of ${count(budget, "token")}`),
      h("span.muted", folded),
    ),
    h("div.meter.budget", parts.map(share)),
    h(
      "div.legend",
      parts.map(([name, label]) => h(`span.key.part-${name}`, label, h("b", whole(context.parts[name])))),
    ),
    h("div.messages", context.messages.map(message)),
  ];
}

export async function timeline(values) {
  const { session } = values;
  const { length } = await get("dashboard/steps", { session, limit: 1 });
  if (!length) return empty("No events", h("p", `This scope has no events in a session named ${session}.`));
  let [page, chosen, turn] = [{}, null, 0];

  const [list, title, body, below] = [h("div.steps"), h("div.grow"), h("div.context"), h("div")];
  const showContext = slot(body);
  const onchange = () => pick(slider.valueAsNumber);
  const slider = h("input.grow", { type: "range", min: 0, max: length - 1, "aria-label": "Step", onchange });
  const budget = h("input", { type: "number", min: 1, max: 1e9, value: Number(values.budget) || 4000 });
  budget.onchange = () => budget.reportValidity() && budget.value && pick(chosen.position);
  const move = (by) => pick(chosen.position + by, by);

  const row = (step) =>
    h(
      "button.step",
      { onclick: () => pick(step.position) },
      h("span.muted", whole(step.position + 1)),
      role(step),
      h("span.clip", step.text),
      h("span.muted", clock(step.at)),
    );

  /** Loads the steps around `position`. False if that failed, or another step has been picked since. */
  async function load(position) {
    const [mine, start] = [turn, Math.max(0, Math.min(position - PAGE / 2, length - PAGE))];
    const { steps, error } = await get("dashboard/steps", { session, start, limit: PAGE }).catch((error) => ({
      error,
    }));
    if (mine !== turn) return false;
    if (!steps?.length) return (body.replaceChildren(problem(error ?? Error("These events are gone."))), false);
    const [focused, end] = [list.contains(document.activeElement), steps.at(-1).position];
    page = { start, end, steps, rows: steps.map(row) };
    list.replaceChildren(
      h("button.more", { hidden: !start, onclick: () => pick(start - 1, -1) }, "Earlier steps"),
      ...page.rows,
      h("button.more", { hidden: end >= length - 1, onclick: () => pick(end + 1) }, "Later steps"),
    );
    if (focused) list.focus();
    return true;
  }

  /** Some positions hold no step, such as a session's end. Then the nearest one in `direction` is taken. */
  async function pick(wanted, direction = 1) {
    const position = Math.max(0, Math.min(wanted, length - 1));
    turn++;
    if (!(page.start <= position && position <= page.end) && !(await load(position))) return;
    const { steps, rows } = page;
    const before = direction < 0 && steps.findLast((step) => step.position <= position);
    chosen = before || steps.find((step) => step.position >= position) || steps.at(-1);
    rows.forEach((node, index) => (node.ariaCurrent = steps[index] === chosen));
    reveal(list);
    slider.value = chosen.position;
    title.replaceChildren(h("h2", `Context after step ${whole(chosen.position + 1)}`), h("p.muted", moment(chosen.at)));
    if (list.isConnected) keep({ session, step: chosen.position, budget: budget.value });
    await showContext(contextAt(chosen, Number(budget.value)));
  }

  list.tabIndex = -1;
  list.onkeydown = (event) => {
    const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (by) (event.preventDefault(), move(by));
  };
  slot(below)(
    get("v1/summary", { level: "session", key: session }).then(
      (found) => found && summaryCard("Session summary", found),
    ),
  );
  await pick(parseInt(values.step ?? length - 1) || 0);
  // The page is drawn later than this, and a list that is not on it cannot scroll.
  new ResizeObserver(() => reveal(list)).observe(list);
  const inFull = () => openSources(`Step ${whole(chosen.position + 1)}`, [{ session, id: chosen.id }]);
  return [
    heading(
      [h("a", { href: link("sessions") }, "Sessions"), " / ", session],
      `${count(length, "step")}. Pick one to see the context just after it, and what took up the budget.`,
    ),
    h(
      "div.timeline",
      h(
        "section.card",
        h(
          "div.row",
          h("button", { onclick: () => move(-1), "aria-label": "Previous step" }, "‹"),
          slider,
          h("button", { onclick: () => move(1), "aria-label": "Next step" }, "›"),
        ),
        list,
      ),
      h(
        "section.card",
        h("div.row", title, h("label", "Budget", budget), h("button", { onclick: inFull }, "Show event")),
        body,
      ),
    ),
    below,
  ];
}

/** Scrolls `list` alone, and only if the chosen step is out of sight. */
function reveal(list) {
  const node = list.querySelector("[aria-current=true]");
  if (!node) return;
  const top = node.offsetTop - list.scrollTop;
  if (top < 0 || top + node.offsetHeight > list.clientHeight) list.scrollTop = node.offsetTop - list.clientHeight / 2;
}
