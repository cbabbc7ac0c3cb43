// Finding a leaked secret in the raw events, and erasing them. The text never enters the page's address.

import { link, post } from "./client.js";
import { empty, h, heading, marked, slot, table, tag } from "./dom.js";
import { afterErasure, eraseButton, eraseEvent, targetOf } from "./erasing.js";
import { getEvent, hasMatch, opening } from "./events.js";
import { count, moment } from "./format.js";
import { openSources } from "./sources.js";

/** In characters. */
const LEAD = 40;

/** The words on either side of the text. It may be only in the event's id, its meta or a field that is not read. */
async function around(match, exact) {
  const event = await getEvent(match, { exact });
  const [before, found, after] = [event.text, event.json].find(hasMatch)?.parts ?? [];
  if (!found) return "In a call's arguments, with escapes";
  return marked([before.length > LEAD ? `…${before.slice(-LEAD)}` : before, found, after.slice(0, 200)]);
}

function row(match, text) {
  const { session, id, kind, popped, at } = match;
  const open = () => openSources("An event that holds the text", [match], { exact: text });
  const href = link("sessions", { session, event: popped ? null : id });
  const name = session ? h("a.session", { href }, session) : "No session";
  return h(
    "tr",
    h("td.wide", name, h("span.origin", `event ${id}`), opening(around(match, text))),
    h("td", tag(kind)),
    h("td", popped ? "In the archive only" : moment(at)),
    h("td", h("div.actions", h("button", { onclick: open }, "Show"), eraseEvent(match))),
  );
}

async function matches(text) {
  const found = await post("v1/scan", { text });
  if (!found.length) return empty("No event holds that text", h("p", "Only this scope was scanned."));
  const list = table(["Session and event", "Kind", "Time", ""], (match) => row(match, text), 20);
  list.show(found);
  const targets = found.map(targetOf);
  const all = targets.length > 1 && eraseButton("Erase all", "Erase every event that holds the text", targets);
  const advice = "Erasing does not take back what was sent to a model, so replace a leaked key too.";
  return [h("div.row.ask", h("p.grow", h("b", `Found in ${count(found.length, "event")}. `), advice), all), list.node];
}

export function scan() {
  let text;
  const results = h("div");
  const fill = slot(results);
  const show = () => text && fill(matches(text));
  const input = h("input.grow", {
    "aria-label": "Text",
    placeholder: "A key, a password, a name",
    required: true,
    minlength: 3,
    autocomplete: "off",
    spellcheck: "false",
  });
  afterErasure(results, show);
  const onsubmit = (event) => (event.preventDefault(), (text = input.value.trim()), show());
  return [
    heading("Scan", "The raw events that hold exactly a text. Search cannot find a secret, since it sees it masked."),
    h("form.row.ask", { onsubmit }, input, h("button.primary", "Scan")),
    results,
  ];
}
