// A scope's sizes, lag, savings, spending and quotas: now, and over time.

import { chart } from "./chart.js";
import { command, get, place, viewer, withFullCommands, workerCommand } from "./client.js";
import { empty, h, heading, prose } from "./dom.js";
import { bytes, compact, count, moment, money, whole } from "./format.js";
import { live } from "./live.js";

const QUOTAS = {
  archive_bytes: ["Archive", bytes],
  backlog_bytes: ["Backlog", bytes],
  facts: ["Fact versions, with replaced ones", whole],
  daily_model_tokens: ["Model tokens today", compact],
  daily_embeddings: ["Embeddings today", compact],
};
const REFUSALS = {
  archive_quota: "this tenant is at its archive_bytes quota. Raise it, or erase something.",
  backlog_quota: "this tenant has used its share of the backlog, or its backlog_bytes quota, until the worker has archived some.",
  backlog: "the shard's backlog is full, until the worker has archived some.",
};
const INCIDENT_MS = 7 * 864e5;
const NO_KNOWN_LOSS = new Set(["redis_changed"]);
const MOST_SEEN = 1000;

const percent = (share) => `${Math.floor(share * 1000) / 10}%`;

const tile = (name, figure, note) => h("div.card", h("p.muted", name), h("p.figure", figure), h("small", note));

function spendTile({ spent_today: { model_tokens: tokens = 0, embedding_tokens: embedded = 0 }, cost_today: cost }) {
  const unpriced = !cost && tokens + embedded;
  const parts = [count(tokens, "model token"), embedded && count(embedded, "embedded token")].filter(Boolean);
  const note = `for the tenant: ${parts.join(" and ")}${unpriced ? ", with no prices set" : ""}`;
  return tile("Model spend today", unpriced ? `${compact(tokens + embedded)} tokens` : money(cost), note);
}

function tiles(stats, troubled) {
  const { contexts, context_tokens: sent, history_tokens: full } = stats.contexts_today;
  const saved = full ? `${percent(1 - sent / full)} of ${compact(full)}, in ${count(contexts, "context")}` : "";
  const settled = troubled ? "nothing waits, but see the warning above" : "every view is up to date";
  return h(
    "div.tiles",
    tile("History", bytes(stats.event_bytes), `${count(stats.events, "event")} in ${count(stats.sessions, "session")}`),
    tile("In Redis", (stats.redis_bytes_estimated ? "about " : "") + bytes(stats.redis_bytes), `and ${bytes(stats.stored_bytes)} stored in the archive, compressed`),
    tile("Facts", whole(stats.facts), "current, without replaced ones"),
    tile("Lag", count(stats.lag, "event"), stats.lag ? "not yet in every view" : settled),
    tile("Tokens saved today", compact(full - sent), saved || "no context was asked for"),
    spendTile(stats),
  );
}

function quota([name, { used, limit }]) {
  const [label, format] = QUOTAS[name] ?? [name, whole];
  const share = limit ? Math.min(used / limit, 1) : 0;
  const fill = h(`span.${share === 1 ? "full" : share >= 0.8 ? "near" : "fine"}`, { style: { width: percent(share) } });
  const figures = limit ? `${format(used)} of ${format(limit)}` : `${format(used)}, no limit`;
  return h("div", h("div.row", h("span.grow", label), h("span.muted", figures)), h("div.meter", fill));
}

const warning = (message) => h("p.problem", { role: "alert" }, prose(message));

const refusal = (limit) => warning(`Appends are refused: ${REFUSALS[limit]}`);

/** Where this browser keeps the time of the latest incident of a kind that its user has dismissed. */
const dismissal = (kind) => JSON.stringify(["dismissed", viewer.store, viewer.tenant, place.scope, kind]);

function incident([{ at, kind, session, detail }, ...earlier]) {
  const what = kind === "conflict" ? `An event was dropped, since its id ${detail} was already used` : detail;
  const again = earlier.length ? ` It happened ${count(earlier.length, "time")} before.` : "";
  const words = h("span.grow", `${moment(at)}${session && `, in session ${session}`}: ${what}.${again}`);
  const dismiss = h("button", { onclick: () => (localStorage.setItem(dismissal(kind), at), node.remove()) }, "Dismiss");
  const node = h(`div.row.${NO_KNOWN_LOSS.has(kind) ? "note" : "problem"}`, words, dismiss);
  node.role = NO_KNOWN_LOSS.has(kind) ? "note" : "alert";
  return node;
}

/** The latest of each kind, while it is recent and not dismissed. */
function recent(incidents) {
  const since = (kind) => Math.max(Date.now() - INCIDENT_MS, Date.parse(localStorage.getItem(dismissal(kind))) || 0);
  const fresh = incidents.filter(({ at, kind }) => Date.parse(at) > since(kind));
  return [...Map.groupBy(fresh, ({ kind }) => kind).values()].map(incident);
}

function warnings({ model_paused: paused, dead_letters: parked, summaries: { degraded }, incidents }) {
  const standing = [
    paused && `Model work is paused: ${withFullCommands(paused)}`,
    degraded && `Degraded summaries: ${whole(degraded)}. To ask the model again, run \`${command("retry")}\``,
    parked && `${count(parked, "event")} could not be folded into a view. To see why, run \`${command("status")}\``,
  ];
  return [...recent(incidents), ...standing.filter(Boolean).map(warning)];
}

function lagChart(samples) {
  const peak = Math.max(...samples.map(({ lag }) => lag));
  const note = `Events that are logged and not yet in every view.${peak ? ` The most was ${whole(peak)}.` : ""}`;
  return chart("Lag", note, samples, { lag: "Events" }, compact);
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
  const tokens = { scope_history_tokens: "Whole histories", scope_context_tokens: "Contexts given" };
  const priced = cost_today || history.some((sample) => sample.cost);
  const spend = priced ? [{ cost: "Cost" }, money, { least: 0.0001 }] : [{ model_tokens: "Tokens" }, compact];
  return h(
    "div.charts",
    chart("Redis and history", "The history grows. What Redis holds of a session is capped.", history, sizes, bytes),
    chart("Tokens saved", "The gap is the saving: for this scope, since midnight UTC.", history, tokens, compact),
    sessions.length > 1
      ? growth(sessions)
      : chart("Facts", "Those that hold. A replaced one does not count.", history, { facts: "Facts" }, compact),
    lagChart(history),
    chart("Model spend", "On summaries and facts: for the tenant, since midnight UTC.", history, ...spend),
    h(
      "section.card.quotas",
      h("div", h("h2", "Quotas"), h("p.muted", "For the tenant.")),
      Object.entries(quotas).map(quota),
    ),
  );
}

function board({ stats, refusals }, sessions) {
  const troubles = [...refusals.map(refusal), ...warnings(stats)];
  if (!stats.history.length || !(stats.events || stats.facts)) {
    const advice = h("p", "Point an agent at this store, or import the logs that you already have.");
    return [troubles, empty("Nothing is stored here yet", advice, h("pre.code", command("import", "PATH")))];
  }
  const title = heading(
    "Health",
    "What this scope holds, and what it costs. A dashed line marks a quiet spell that is cut short.",
  );
  return [title, troubles, tiles(stats, troubles.some((each) => each.role === "alert")), charts(stats, sessions)];
}

/** `seen` has the backlog at each look since the worker went. */
function withoutWorker({ shard, outage: { cause, waiting, exact, since }, refusals }, seen) {
  const absent = cause.includes("needs a worker");
  const why = absent
    ? `No worker is running for shard ${shard}, which has this scope. Start it: \`${workerCommand()}\``
    : `This scope's figures cannot be read: ${withFullCommands(cause)}`;
  const figure = `${exact ? "" : "at least "}${count(waiting, "event")}`;
  const start = Date.parse(since) < Date.parse(seen[0].at) ? [{ at: since, lag: 1 }] : [];
  return [
    heading("Health", "Appends wait in Redis meanwhile. This page comes back when the worker does."),
    warning(why),
    refusals.map(refusal),
    h("div.tiles", tile("Lag", figure, since ? `waiting since ${moment(since)}` : "nothing waits for the archive")),
    h("div.charts", lagChart([...start, ...seen])),
  ];
}

export async function health() {
  const node = h("div");
  let [drawn, seen, sessions, listedAt] = ["", [], [], null];
  async function update() {
    const found = await get("dashboard/health");
    const { stats, outage } = found;
    seen = outage ? [...seen.slice(-MOST_SEEN), { at: outage.at, lag: outage.waiting }] : [];
    if (stats && stats.events !== listedAt) [sessions, listedAt] = [await get("v1/sessions"), stats.events];
    const state = JSON.stringify({ ...found, outage: outage && { ...outage, at: null } });
    if (state === drawn) return; // Drawing would drop a selection.
    drawn = state;
    node.replaceChildren(h("div", outage ? withoutWorker(found, seen) : board(found, sessions)));
  }
  await update();
  return live(node, update);
}
