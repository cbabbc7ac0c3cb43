// Showing events. The server sends a text as an excerpt: its `parts`, by turns plain and matched, and how much is `cut`.

import { get, link, post } from "./client.js";
import { h, marked, slot, tag } from "./dom.js";
import { count, moment } from "./format.js";

const plain = (excerpt) => excerpt?.parts.join("") ?? "";

export const role = (event) => tag(event.failed ? "error" : event.role, event.role);

/** In one line. A step that only thought shows that. */
export function gist({ text, thinking, speaker }) {
  if (!plain(text) && thinking) return h("i.muted", `Thinking: ${plain(thinking).slice(0, 200)}`);
  return [speaker && h("b", `${speaker}: `), plain(text).slice(0, 200) || h("i.muted", "No text")];
}

export const getEvent = ({ session, id }, wanted) => post("dashboard/event", { session, id, ...wanted });

export const hasMatch = (excerpt) => excerpt.parts.length > 1;

const block = (selector, excerpt, showAll) => [
  h(selector, { dir: "auto" }, marked(excerpt.parts)),
  excerpt.cut &&
    (showAll
      ? h("button.more", { type: "button", onclick: showAll }, `Show ${count(excerpt.cut, "more character")}`)
      : h("p.muted", `${count(excerpt.cut, "more character")} not shown.`)),
];

export const text = (event, showAll) => [
  event.thinking && block("pre.thinking", event.thinking, showAll),
  plain(event.text) ? block("pre", event.text, showAll) : !event.thinking && h("p.muted", "No text."),
];

/** An event, with the words of `mark` or the `exact` text marked and in sight. `tools` gives further buttons for it. */
export function eventCard(source, { mark, exact, tools } = {}) {
  const node = h("article.card");
  const fill = slot(node);
  const draw = (event, open) => [
    h(
      "div.row.wrap",
      role(event),
      event.speaker && h("b", event.speaker),
      h("span.muted.grow", event.set_aside ? "In the archive only" : moment(event.at)),
      event.session &&
        !event.set_aside &&
        h("a", { href: link("sessions", { session: event.session, step: event.position }) }, "Open in timeline"),
      tools?.(event),
    ),
    text(event, () => show(true)),
    h(
      "details",
      { open: open || (hasMatch(event.json) && !hasMatch(event.text)) },
      h("summary", [event.session, event.id].filter(Boolean).join(" / ")),
      block("pre.code", event.json, () => show(true)),
    ),
  ];
  async function show(whole) {
    const open = node.querySelector("details")?.open;
    await fill(getEvent(source, { mark, exact, whole }).then((event) => draw(event, open)));
    const match = node.querySelector("mark");
    if (match) match.parentNode.scrollTop = match.offsetTop - match.parentNode.clientHeight / 3;
  }
  show(false);
  return node;
}

/** What a session says from `step` on, by its user if possible. That tells sessions apart where names do not. */
export async function openingWords({ session, step }) {
  const { steps } = await get("dashboard/steps", { session, start: step, limit: 8 });
  const said = steps.filter(({ text }) => /^[^<→]/.test(plain(text))); // Not an agent's notice in tags, or a call.
  return plain((said.find(({ role }) => role === "user") ?? said.find(({ role }) => role !== "system"))?.text);
}

/** A line that is filled in later, and stays empty if that fails. */
export function opening(words) {
  const node = h("span.opening", { dir: "auto" });
  slot(node)(words.catch(() => ""));
  return node;
}
