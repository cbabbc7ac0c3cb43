// The statements that may only have been said in passing. One key confirms or dismisses each.

import { action, write } from "./action.js";
import { viewer } from "./client.js";
import { arrange, during, h, problem, reusing } from "./dom.js";
import { confirm } from "./editing.js";
import { date, whole } from "./format.js";
import { refresh } from "./live.js";
import { traceable } from "./sources.js";
import { origin } from "./statements.js";

const SHOWN = 5;
const dismiss = (fact) => write("withdraw", { fact: fact.id });
const VERDICTS = { y: ["Confirm", confirm], n: ["Dismiss", dismiss] };

/** `show(facts)` gives the card, or nothing if none is doubtful. */
export function doubtful() {
  const [list, rest, failure] = [h("div"), h("p.muted"), h("div")];
  const keys = !viewer.readOnly && [" Tab to one, and press ", h("kbd", "y"), " to confirm or ", h("kbd", "n"), " to dismiss."];
  const card = h("section.card", h("h2", "Is this true?"), h("p.muted", "Said in passing.", keys), failure, list, rest);

  /** The next one takes its place and the focus, so that the keys go through the list. */
  async function judge(node, verdict, fact) {
    if (node.ariaBusy === "true") return;
    const place = [...list.children].indexOf(node);
    failure.replaceChildren();
    await during(node, verdict(fact).then(refresh)).catch((error) => failure.replaceChildren(problem(error)));
    (list.children[place] ?? list.lastChild)?.focus();
  }

  const rows = reusing((fact) => {
    const buttons = Object.values(VERDICTS).map(([label, act]) => action("button", label, () => judge(node, act, fact)));
    function onkeydown({ key, repeat, ctrlKey, metaKey, altKey }) {
      const [, act] = VERDICTS[key.toLowerCase()] ?? [];
      if (act && !(viewer.readOnly || repeat || ctrlKey || metaKey || altKey)) judge(node, act, fact);
    }
    const said = traceable(fact, h("small", `${origin(fact.sources)} · ${date(fact.valid_from)}`));
    const node = h("div.doubt", { tabindex: 0, onkeydown }, said, h("div.actions", buttons));
    return node;
  });

  function show(facts) {
    const found = facts.filter((fact) => fact.state === "current" && fact.uncertain).toReversed();
    arrange(list, rows(found.slice(0, SHOWN)));
    rest.textContent = found.length > SHOWN ? `${whole(found.length - SHOWN)} more follow.` : "";
    return found.length > 0 && card;
  }
  return { show };
}
