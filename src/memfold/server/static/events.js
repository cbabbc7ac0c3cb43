// Showing events: as cards, and in the drawer that opens the sources of a line, fact or hit.

import { get, link } from "./client.js";
import { h, paged, prose, slot } from "./dom.js";
import { count, moment } from "./format.js";

export const role = (event) => h("span.tag", { "data-role": event.failed ? "error" : event.role }, event.role);

export const text = (event) => [
  event.text ? h("pre", { dir: "auto" }, event.text) : h("p.muted", "No text."),
  event.cut && h("p.muted", `${count(event.cut, "more character")} not shown.`),
];

async function card(source) {
  const event = await get("dashboard/event", source);
  const timeline = link("sessions", { session: event.session, step: event.position });
  return [
    h(
      "div.row",
      role(event),
      h("span.muted.grow", moment(event.at)),
      event.session && h("a", { href: timeline }, "Open in timeline"),
    ),
    text(event),
    h("details", h("summary", [event.session, event.id].filter(Boolean).join(" / ")), h("pre.code", event.json)),
  ];
}

export function openSources(title, sources) {
  const drawer = document.querySelector("dialog");
  const list = h("div.cards");
  const render = (source) => {
    const node = h("article.card");
    slot(node)(card(source));
    return node;
  };
  const close = h("button", { onclick: () => drawer.close() }, "Close");
  drawer.replaceChildren(
    h(
      "div",
      h("div.row", h("h2.grow", count(sources.length, "source event")), close),
      h("blockquote", { dir: "auto" }, title),
      list,
      paged(list, sources, render, 10),
    ),
  );
  drawer.showModal();
}

/** A line that opens the events that it came from. */
export const traceable = ({ text, sources }, note, words = prose(text)) =>
  h(
    "button.line",
    { onclick: () => openSources(text, sources) },
    h("span.grow", h("span.words", { dir: "auto" }, words), note),
    h("span.cite", count(sources.length, "source")),
  );

/** What a session says from `step` on, by its user if possible. That tells sessions apart where names do not. */
export function opening({ session, step }) {
  const node = h("span.opening", { dir: "auto" });
  function first({ steps }) {
    const said = steps.filter(({ text }) => /^[^<→]/.test(text)); // Not an agent's notice in tags, or a call.
    return (said.find(({ role }) => role === "user") ?? said.find(({ role }) => role !== "system"))?.text;
  }
  slot(node)(get("dashboard/steps", { session, start: step, limit: 8 }).then(first, () => ""));
  return node;
}
