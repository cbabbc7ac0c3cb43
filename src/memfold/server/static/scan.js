// Finding a leaked secret in the raw events, and erasing them. The text never enters the page's address.

import { get, link, post } from "./client.js";
import { empty, h, heading, marked, slot, table, tag } from "./dom.js";
import { afterErasure, eraseButton, targetOf } from "./erasing.js";
import { opening } from "./events.js";
import { count, moment } from "./format.js";
import { openSources } from "./sources.js";

const target = (match) => targetOf(match, match.kind === "remember");

/** In characters. */
const LEAD = 40;

/** The words on either side of `text`. They are found here, since asking the server would put it in an address. */
async function around({ session, id }, text) {
  const event = await get("dashboard/event", { session, id });
  const whole = [event.text.parts.join(""), event.json].find((each) => each.includes(text));
  if (!whole) return "";
  const at = whole.indexOf(text);
  const before = at > LEAD ? `…${whole.slice(at - LEAD, at)}` : whole.slice(0, at);
  return marked([before, text, whole.slice(at + text.length).slice(0, 200)]);
}

function row(match, text) {
  const { session, id, kind, popped, at } = match;
  const show = h("button", { onclick: () => openSources("An event that holds the text", [match]) }, "Show");
  const erase = target(match) ? eraseButton("Erase", "Erase this event", [target(match)]) : "Goes only with the scope";
  const href = link("sessions", { session, event: popped ? null : id });
  const name = session ? h("a.session", { href }, session) : "No session";
  return h(
    "tr",
    h("td.wide", name, h("span.origin", `event ${id}`), opening(around(match, text))),
    h("td", tag(kind)),
    h("td", popped ? "In the archive only" : moment(at)),
    h("td", h("div.actions", show, erase)),
  );
}

async function matches(text) {
  const found = await post("v1/scan", { text });
  if (!found.length) return empty("No event holds that text", h("p", "Only this scope was scanned."));
  const list = table(["Session and event", "Kind", "Time", ""], (match) => row(match, text), 20);
  list.show(found);
  const targets = found.map(target).filter(Boolean);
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
