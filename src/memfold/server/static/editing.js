// Adding, revising, confirming, pinning and withdrawing a fact, and striking a line of the briefing.

import { action, ask, write } from "./action.js";
import { post } from "./client.js";
import { h } from "./dom.js";
import { eraseFact } from "./erasing.js";
import { KINDS } from "./statements.js";

const field = (label, control, hint) => h("label.field", label, control, hint && h("small", hint));

const words = (text) => field("Text", h("textarea", { name: "text", required: true, rows: 3, dir: "auto" }, text));

const quoted = (fact) => h("blockquote", { dir: "auto" }, fact.text);

const PINNED = "A pinned fact never expires, and is in every context.";

function add() {
  const fields = [
    words(),
    field("Kind", h("select", { name: "kind" }, ...KINDS.map((kind) => h("option", kind)))),
    field("Key", h("input", { name: "key" }), "Optional. The fact replaces an earlier one with this key."),
    field("Holds from", h("input", { name: "at", type: "datetime-local" }), "Optional. Without it, from now."),
    h("label", h("input", { name: "pinned", type: "checkbox" }), "Pinned: it never expires, and is in every context"),
  ];
  async function act({ text, kind, key, at, pinned }) {
    const from = at ? new Date(at).toISOString() : null;
    await write("remember", { text, kind, key: key.trim() || null, at: from, pinned: Boolean(pinned) });
  }
  ask({ title: "Add a fact", fields, verb: "Add", act });
}

const revise = (fact) =>
  ask({
    title: "Revise this fact",
    fields: [words(fact.text), h("p.muted", "The present version stays in its history.")],
    verb: "Save",
    act: async ({ text }) => void (await write("revise", { fact: fact.id, text })),
  });

const pin = (fact, verb) =>
  ask({
    title: `${verb} this fact`,
    fields: [quoted(fact), h("p.muted", PINNED)],
    verb,
    act: async () => void (await write("revise", { fact: fact.id, text: fact.text, pinned: !fact.pinned })),
  });

const withdraw = (fact) =>
  ask({
    title: "Withdraw this fact",
    fields: [
      quoted(fact),
      h("p.muted", "It will hold no more, and stays in the history. What it replaced does not come back."),
      field("Reason", h("input", { name: "reason" }), "Optional."),
    ],
    verb: "Withdraw",
    act: async ({ reason }) => void (await write("withdraw", { fact: fact.id, reason: reason.trim() || null })),
  });

/** Saying it again makes a doubtful fact sure, and renews one that has lapsed. */
export const confirm = (fact) => write("revise", { fact: fact.id, text: fact.text });

const askToConfirm = (fact) =>
  ask({
    title: "Confirm this fact",
    fields: [quoted(fact), h("p.muted", "It will hold as if it had been stated today.")],
    verb: "Confirm",
    act: async () => void (await confirm(fact)),
  });

const strike = (line, task) =>
  ask({
    title: "Strike this line",
    fields: [quoted({ text: line }), h("p.muted", "No new session will be told it. Its events stay, and so does any fact in it.")],
    verb: "Strike",
    act: async () => void (await post("dashboard/strike", { line, task })),
  });

export const strikeButton = (line, task) => h("div.actions", action("button", "Strike", () => strike(line, task)));

export const addButton = () => action("button.primary", "Add a fact", add);

export function factActions(fact) {
  const pinning = fact.pinned ? "Unpin" : "Pin";
  const holds = fact.state === "current";
  const stands = holds || fact.state === "upcoming";
  return h(
    "div.actions",
    (fact.state === "lapsed" || (holds && fact.uncertain)) && action("button", "Confirm", () => askToConfirm(fact)),
    stands && action("button", "Revise", () => revise(fact)),
    holds && action("button", pinning, () => pin(fact, pinning)),
    stands && action("button", "Withdraw", () => withdraw(fact)),
    eraseFact(fact),
  );
}
