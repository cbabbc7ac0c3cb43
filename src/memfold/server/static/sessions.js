// The list of a scope's sessions.

import { get, keep, link } from "./client.js";
import { empty, h, heading, table } from "./dom.js";
import { opening } from "./events.js";
import { bytes, count, moment, whole } from "./format.js";
import { timeline } from "./timeline.js";

const row = (session) =>
  h(
    "tr",
    h(
      "td.wide",
      h("a.session", { href: link("sessions", { session: session.id }) }, session.id),
      opening({ session: session.id }),
    ),
    h("td", whole(session.events)),
    h("td", bytes(session.bytes)),
    h("td", moment(session.last_at)),
    h("td", h("span.tag", { "data-role": !session.ended && "open" }, session.ended ? "ended" : "open")),
  );

export async function sessions(values) {
  if (values.session) return timeline(values);
  const all = (await get("v1/sessions")).sort((a, b) => Date.parse(b.last_at) - Date.parse(a.last_at));
  if (!all.length) return empty("No sessions yet", h("p", "A session appears with its first event."));
  const results = h("div");
  function show(filter = "") {
    const shown = all.filter((session) => session.id.toLowerCase().includes(filter.toLowerCase()));
    const titles = ["Session", "Events", "Size", "Last event", "State"];
    results.replaceChildren(shown.length ? table(titles, shown, row, 20) : empty("No session matches"));
  }
  show(values.filter);
  const oninput = ({ target }) => (keep({ filter: target.value }), show(target.value));
  return [
    heading(
      "Sessions",
      `${count(all.length, "session")}, latest first. Open one to see what its model was given at each step.`,
      h("input", {
        type: "search",
        placeholder: "Filter by name",
        "aria-label": "Filter",
        value: values.filter,
        oninput,
      }),
    ),
    results,
  ];
}
