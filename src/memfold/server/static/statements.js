// Facts as the pages show them: whether each holds, and its other versions.

import { get } from "./client.js";

export const KINDS = ["fact", "preference", "rule", "decision", "artifact"];

/** The server says which facts hold. Each gets a `state`: current, upcoming, lapsed, replaced or ended. */
export async function allFacts() {
  // In this order, a fact that is stated in between is missing for a moment, and is never taken to have ended.
  const all = await get("v1/facts", { history: true });
  const holding = new Set((await get("v1/facts")).map((fact) => fact.id));
  function state({ id, valid_from, valid_to, replaced_by }) {
    if (holding.has(id)) return "current";
    const [from, to] = [Date.parse(valid_from), valid_to ? Date.parse(valid_to) : Infinity];
    if (Date.now() < from && from < to) return "upcoming";
    return to > Date.now() && from < to ? "lapsed" : replaced_by ? "replaced" : "ended";
  }
  return all.map((fact) => ({ ...fact, state: state(fact) }));
}

const PLACE = { current: 0, upcoming: 1, lapsed: 2, replaced: 2, ended: 2 };

/** The versions of each subject: the one that holds, those to come, then the past ones, newest first. */
export function histories(facts) {
  const ids = new Set(facts.map((fact) => fact.id));
  const earlier = Map.groupBy(facts, (fact) => (ids.has(fact.replaced_by) ? fact.replaced_by : null));
  return (earlier.get(null) ?? []).toReversed().map((newest) => {
    const versions = new Set([newest]);
    for (const fact of versions) earlier.get(fact.id)?.forEach((old) => versions.add(old));
    return [...versions].sort((a, b) => PLACE[a.state] - PLACE[b.state]);
  });
}

export const isOver = (fact) => PLACE[fact.state] === PLACE.ended;

export const endOf = (fact) => (fact.state === "lapsed" ? fact.expires_at : fact.valid_to);

export const whyEnded = (fact) => fact.reason && `withdrawn: ${fact.reason}`;

const UUID = /([\da-f]{8})(-[\da-f]{4}){3}-[\da-f]{12}/i;

/** Where something was said, such as "from ticket-42". Of a UUID, the start is enough. */
export function origin(sources) {
  const [first, ...others] = new Set(sources.map(({ session }) => session));
  const more = others.length ? ` and ${others.length} more` : "";
  return (first ? `from ${first.replace(UUID, "$1")}` : "remembered") + more;
}
