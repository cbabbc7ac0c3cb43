// A session's steps, a page at a time, and the context just after the chosen one.

import { get, keep, link } from "./client.js";
import { contextView, fateOf } from "./context.js";
import { arrange, during, empty, h, heading, onShown, problem, reusing, reveal, updater } from "./dom.js";
import { eraseSession } from "./erasing.js";
import { getEvent, gist, role } from "./events.js";
import { clock, count, moment, whole } from "./format.js";
import { live } from "./live.js";
import { openSources } from "./sources.js";
import { summaryView } from "./summaries.js";

const PAGE = 100;
/** A page that reaches the session's end grows with it, up to this many steps. */
const GROWN_PAGE = 300;

const row = (step) =>
  h(
    "button.step",
    { "data-position": step.position },
    h("span.muted", whole(step.position + 1)),
    role(step),
    h("span.clip", gist(step)),
    h("span.fate"),
    h("span.muted", clock(step.at)),
  );

/** Some positions hold no step, such as a session's end. Then the nearest one in `direction` is taken. */
function nearest(steps, position, direction) {
  const before = direction < 0 && steps.findLast((step) => step.position <= position);
  return before || steps.find((step) => step.position >= position) || steps.at(-1);
}

async function firstPosition({ session, step, event }) {
  if (event) return (await getEvent({ session, id: event })).position;
  return step == null ? Infinity : parseInt(step) || 0;
}

export async function timeline(values) {
  const { session } = values;
  /** What the reader has asked for. With no budget, it is the agent's own. */
  const wanted = { position: await firstPosition(values), direction: 1, budget: Number(values.budget) || null };
  let { length } = await get("dashboard/steps", { session, limit: 1 });
  /** Steps from the position `seen` on came after the reader last was at the end. */
  let [page, chosen, seen] = [null, null, length];

  /** The page that is shown, if it has `position`, and else one around that. */
  async function pageWith(position, fresh) {
    const inside = page && page.start <= position && position <= page.steps.at(-1)?.position;
    if (inside && !fresh) return page;
    let start = inside ? page.start : Math.max(0, Math.min(position - PAGE / 2, length - PAGE));
    const limit = inside ? page.limit : start + PAGE >= length ? GROWN_PAGE : PAGE;
    let found = await get("dashboard/steps", { session, start, limit });
    if (!found.steps.length && start) {
      start = Math.max(0, found.length - PAGE); // The session has become shorter.
      found = await get("dashboard/steps", { session, start, limit });
    }
    return { ...found, start, limit };
  }

  async function load(fresh) {
    const { position, direction, budget } = wanted;
    const found = await pageWith(Math.max(0, Math.min(position, length - 1)), fresh);
    const step = nearest(found.steps, position, direction);
    if (!step) return { found };
    if (wanted.position === position) wanted.position = step.position;
    const replay = await get("dashboard/context", { session, as_of: step.id, budget }).catch((error) =>
      error.status === 422 ? { refusal: error.message } : Promise.reject(error),
    );
    return { found, step, replay };
  }

  const [view, list, title, body] = [h("div"), h("div.steps", { tabindex: -1 }), h("div.grow"), h("div.context")];
  const slider = h("input.grow", { type: "range", min: 0, "aria-label": "Step" });
  const budget = h("input", { type: "number", min: 1, max: 1e9, value: wanted.budget });
  const earlier = h("button.more", { onclick: () => pick(page.start - 1, -1) }, "Earlier steps");
  const later = h("button.more", { onclick: () => pick(page.steps.at(-1).position + 1) }, "Later steps");
  const news = h("button.primary.news", { hidden: true, onclick: () => pick(length - 1, -1) }, "New steps ↓");
  const [rows, showContext, erase] = [reusing(row), contextView(body), eraseSession(session)];

  function draw({ found, step, replay }) {
    const moved = step?.position !== chosen?.position;
    [page, chosen, length] = [found, step, found.length];
    if (erase) erase.hidden = !step;
    if (!step) return arrange(view, empty("No events", h("p", `This scope has no events in a session named ${session}.`)));
    const [nodes, focused] = [rows(page.steps), list.contains(document.activeElement)];
    page.steps.forEach((each, index) => {
      const fate = replay.fates && each.position <= step.position ? fateOf(replay.fates, each.position) : "";
      nodes[index].ariaCurrent = each.position === step.position;
      nodes[index].dataset.fate = fate;
      const size = fate === "shortened" ? ` from ${count(each.tokens, "token")}` : "";
      nodes[index].querySelector(".fate").replaceChildren(fate, h("span", size));
    });
    arrange(list, page.start > 0 && earlier, nodes, page.steps.at(-1).position < length - 1 && later);
    if (focused && !list.contains(document.activeElement)) list.focus();
    if (step.position >= length - 1 || length < seen) seen = length;
    news.hidden = length === seen;
    slider.max = length - 1;
    if (moved) slider.value = step.position;
    title.replaceChildren(h("h2", `Context after step ${whole(step.position + 1)}`), h("p.muted", moment(step.at)));
    budget.placeholder = replay.budget ?? "";
    if (replay.refusal) body.replaceChildren(problem(Error(replay.refusal)));
    else showContext(replay);
    arrange(view, panes, summary.node);
    if (moved && list.isConnected) reveal(list);
  }
  const update = updater(load, draw);

  async function pick(position, direction = 1) {
    Object.assign(wanted, { position, direction });
    await during(body, update()).catch((error) => body.prepend(problem(error)));
    if (view.isConnected) keep({ session, step: chosen?.position, budget: wanted.budget });
  }
  const move = (by) => pick(wanted.position + by, by);
  slider.onchange = () => pick(slider.valueAsNumber);
  budget.onchange = () => budget.reportValidity() && ((wanted.budget = budget.valueAsNumber || null), move(0));
  list.onclick = ({ target }) => target.closest(".step") && pick(Number(target.closest(".step").dataset.position));
  list.onkeydown = (event) => {
    const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (by) (event.preventDefault(), move(by));
  };

  const inFull = () => openSources(`Step ${whole(chosen.position + 1)}`, [{ session, id: chosen.id }]);
  const panes = h(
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
      news,
    ),
    h(
      "section.card",
      h("div.row.wrap", title, h("label", "Budget", budget), h("button", { onclick: inFull }, "Show event")),
      body,
    ),
  );
  const summary = summaryView("Session summary");
  const summarise = updater(() => get("v1/summary", { level: "session", key: session }), summary.show);
  await Promise.all([update(), summarise()]);
  onShown(list, () => (scrollTo(0, 0), reveal(list)));
  return [
    heading(
      [h("a", { href: link("sessions") }, "Sessions"), " / ", session],
      "Pick a step to see the context just after it, and which steps that kept, shortened and folded.",
      erase,
    ),
    live(view, () => Promise.all([update(true), summarise()])),
  ];
}
