// The drawer that opens the events behind a line, a fact or a hit.

import { h, paged, prose } from "./dom.js";
import { eraseEvent } from "./erasing.js";
import { eventCard } from "./events.js";
import { count } from "./format.js";

export function openSources(title, sources, marking) {
  const drawer = document.querySelector("dialog");
  const list = h("div.cards");
  const close = h("button", { onclick: () => drawer.close() }, "Close");
  drawer.replaceChildren(
    h(
      "div",
      h("div.row", h("h2.grow", count(sources.length, "source event")), close),
      h("blockquote", { dir: "auto" }, title),
      list,
      paged(list, sources, (source) => eventCard(source, { ...marking, tools: eraseEvent }), 10),
    ),
  );
  drawer.showModal();
}

/** A line that opens the events that it came from. */
export const traceable = ({ text, sources, mark }, note, words = prose(text)) =>
  h(
    "button.line",
    { onclick: () => openSources(text, sources, { mark }) },
    h("span.grow", h("span.words", { dir: "auto" }, words), note),
    h("span.cite", count(sources.length, "source")),
  );
