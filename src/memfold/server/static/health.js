// A scope's sizes, lag, savings, spending and quotas: now, and over time.

import { chart } from "./chart.js";
import { get } from "./client.js";
import { empty, h, heading, problem } from "./dom.js";
import { bytes, compact, count, money, whole } from "./format.js";
import { live } from "./live.js";

const QUOTAS = {
  archive_bytes: ["Archive", bytes],
  backlog_bytes: ["Backlog", bytes],
  facts: ["Facts, with replaced ones", whole],
  daily_model_tokens: ["Model tokens today", compact],
  daily_embeddings: ["Embeddings today", compact],
};

const percent = (share) => `${Math.floor(share * 1000) / 10}%`;

const tile = (name, figure, note) => h("div.card", h("p.muted", name), h("p.figure", figure), h("small", note));

function tiles(stats) {
  const { context_tokens: sent = 0, history_tokens: full = 0, model_tokens: spent = 0 } = stats.spent_today;
  const saved = full ? `${percent(1 - sent / full)} of ${compact(full)}` : "no context was asked for";
  return h(
    "div.tiles",
    tile("History", bytes(stats.event_bytes), `${count(stats.events, "event")} in ${count(stats.sessions, "session")}`),
    tile("In Redis", bytes(stats.redis_bytes), `and ${bytes(stats.archive_bytes)} in the archive`),
    tile("Lag", count(stats.lag, "event"), stats.lag ? "not yet in every view" : "every view is up to date"),
    tile("Tokens saved today", compact(full - sent), saved),
    spent && !stats.cost_today
      ? tile("Model spend today", `${compact(spent)} tokens`, "no prices are set")
      : tile("Model spend today", money(stats.cost_today), count(spent, "token")),
  );
}

function quota([name, { used, limit }]) {
  const [label, format] = QUOTAS[name] ?? [name, whole];
  const share = limit ? Math.min(used / limit, 1) : 0;
  const fill = h(`span.${share === 1 ? "full" : share >= 0.8 ? "near" : "fine"}`, { style: { width: percent(share) } });
  const figures = limit ? `${format(used)} of ${format(limit)}` : `${format(used)}, no limit`;
  return h("div", h("div.row", h("span.grow", label), h("span.muted", figures)), h("div.meter", fill));
}

function warnings({ model_paused: paused, dead_letters: parked, summaries: { degraded } }) {
  return [
    paused && `Model work is paused: ${paused}`,
    degraded && `Degraded summaries: ${whole(degraded)}. Run memfold retry to ask the model again.`,
    parked && `${count(parked, "event")} could not be folded into a view. Run memfold status to see why.`,
  ].map((message) => message && problem({ message }));
}

/** The history by the events' own times, which also reaches back before an import. */
function growth(sessions) {
  let total = 0;
  const every = Math.ceil(sessions.length / 300);
  const ends = sessions
    .toSorted((a, b) => Date.parse(a.last_at) - Date.parse(b.last_at))
    .map((session) => ({ at: session.last_at, events: (total += session.events) }))
    .filter((_, index) => (sessions.length - 1 - index) % every === 0);
  const samples = [{ at: sessions[0].first_at, events: 0 }, ...ends];
  const note = "Events so far at the end of each session, by their own times.";
  return chart("Activity", note, samples, { events: "Events" }, compact, { toScale: true });
}

function charts({ history, cost_today, quotas }, sessions) {
  const sizes = { event_bytes: "History", redis_bytes: "In Redis" };
  const tokens = { history_tokens: "Whole histories", context_tokens: "Contexts given" };
  const priced = cost_today || history.some((sample) => sample.cost);
  const spend = priced ? [{ cost: "Cost" }, money, { least: 0.0001 }] : [{ model_tokens: "Tokens" }, compact];
  return h(
    "div.charts",
    chart("Redis and history", "The history grows. What Redis holds of a session is capped.", history, sizes, bytes),
    chart("Tokens saved", "The gap is the saving: for the tenant, since midnight UTC.", history, tokens, compact),
    sessions.length > 1
      ? growth(sessions)
      : chart("Facts", "Those that hold. A replaced one does not count.", history, { facts: "Facts" }, compact),
    chart("Lag", "Events that are logged and not yet in every view.", history, { lag: "Events" }, compact),
    chart("Model spend", "On summaries and facts: for the tenant, since midnight UTC.", history, ...spend),
    h(
      "section.card.quotas",
      h("div", h("h2", "Quotas"), h("p.muted", "For the tenant.")),
      Object.entries(quotas).map(quota),
    ),
  );
}

async function board() {
  const [stats, sessions] = await Promise.all([get("v1/stats", { history: true }), get("v1/sessions")]);
  if (!stats.history.length || !(stats.events || stats.facts)) {
    const advice = h("p", "Point an agent at this store, or import the logs that you already have.");
    return h("div", empty("Nothing is stored here yet", advice, h("pre.code", "memfold import PATH")));
  }
  const title = heading(
    "Health",
    "What this scope holds, and what it costs. A dashed line marks a quiet spell that is cut short.",
  );
  return h("div", title, warnings(stats), tiles(stats), charts(stats, sessions));
}

export async function health() {
  const node = h("div", await board());
  return live(node, async () => node.replaceChildren(await board()));
}
