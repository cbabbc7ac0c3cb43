// Choosing the page, the scope and the token.

import { attempts } from "./attempts.js";
import { briefing } from "./briefing.js";
import { link, place, request, viewer } from "./client.js";
import { h, problem, prose, select, slot } from "./dom.js";
import { facts } from "./facts.js";
import { health } from "./health.js";
import { live } from "./live.js";
import { reference } from "./reference.js";
import { scan } from "./scan.js";
import { search } from "./search.js";
import { sessions } from "./sessions.js";
import { summaries } from "./summaries.js";
import { tasks } from "./tasks.js";

const PAGES = new Map([
  ["briefing", ["Briefing", briefing]],
  ["summaries", ["Summaries", summaries]],
  ["sessions", ["Sessions", sessions]],
  ["tasks", ["Tasks", tasks]],
  ["attempts", ["Attempts", attempts]],
  ["facts", ["Facts", facts]],
  ["search", ["Search", search]],
  ["scan", ["Scan", scan]],
  ["health", ["Health", health]],
  ["api", ["API", reference]],
]);
const [nav, who, notice, main, drawer] = ["nav", "#who", "#notice", "main", "dialog"].map((name) =>
  document.querySelector(name),
);
const show = slot(main);
/** What is known under the present token. A new token gets a new one, so a late answer to the old changes nothing. */
let known = {};

function address() {
  const [, name, query] = location.hash.match(/^#?(\w*)\??(.*)/);
  const values = Object.fromEntries(new URLSearchParams(query));
  return { name: PAGES.has(name) ? name : [...PAGES.keys()][0], values };
}

/** All of it but the page's name belongs to one tenant. */
const clearAddress = () => history.replaceState(null, "", `#${address().name}`);

function useToken(token) {
  sessionStorage.token = token;
  if (!token) clearAddress();
  known = {};
  draw();
}

/** `memfold serve` prints an address with its token. The token leaves the address at once, so no bookmark has it. */
function followAddress() {
  const [, token] = location.hash.match(/^#token=([!-~]+)$/) ?? [];
  if (!token) return draw();
  clearAddress();
  useToken(token);
}

function signIn() {
  known = { refused: true };
  place.scope = undefined;
  document.title = "Sign in · memfold";
  drawer.close();
  for (const part of [nav, who, notice]) part.replaceChildren();
  const input = h("input.grow", { type: "password", "aria-label": "Token", required: true, pattern: " *[!-~]+ *" });
  const onsubmit = (event) => (event.preventDefault(), useToken(input.value.trim()));
  const form = h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("p.muted", "Open the address that memfold serve printed, or paste a token. It is kept in this tab only."),
    h("div.row", input, h("button.primary", "Sign in")),
    sessionStorage.token && problem({ message: "The server does not know that token. It may have been revoked." }),
  );
  show(Promise.resolve(form));
}

/** Asks who is looking and what scopes they have. Those of a shard that does not answer stay as they were known. */
async function identify(into) {
  const found = await request("dashboard/viewer");
  if (into !== known) return;
  if (sessionStorage.tenant && sessionStorage.tenant !== found.tenant) clearAddress();
  sessionStorage.tenant = Object.assign(viewer, found).tenant;
  // With Redis away the frame is still drawn, and the page in it says why it is empty.
  const away = (error) => (error.status === 503 ? { scopes: into.scopes ?? [], silent: [] } : Promise.reject(error));
  const { scopes, silent } = await request("dashboard/scopes").catch(away);
  const kept = (silent.length && into.scopes) || [];
  Object.assign(into, { scopes: [...new Set([...scopes, ...kept])].sort(), silent });
}

const firstScope = ({ scopes }) => (scopes.includes(viewer.scope) ? viewer.scope : (scopes[0] ?? viewer.scope));

function drawFrame() {
  const { scopes, silent } = known;
  const state = JSON.stringify([place, viewer, scopes, silent]);
  if (state === known.drawn) return;
  known.drawn = state;
  const tab = ([key, [label]]) => h("a", { href: link(key), "aria-current": key === place.page && "page" }, label);
  nav.replaceChildren(...[...PAGES].map(tab));
  const choices = [...new Set([...scopes, place.scope])].map((scope) => [scope, scope]);
  who.replaceChildren(
    h("span", h("span.muted", "Tenant "), viewer.tenant),
    viewer.readOnly ? h("span.tag", "read-only") : "",
    h(
      "label",
      "Scope",
      select("Scope", choices, place.scope, (scope) => (location.hash = link(place.page, { scope }))),
    ),
    sessionStorage.token ? h("button", { onclick: () => useToken("") }, "Sign out") : "",
  );
  const shards = `${silent.length > 1 ? "shards" : "shard"} ${silent.join(", ")}`;
  notice.textContent = silent.length ? `No worker answers for ${shards}, so the list of scopes may be incomplete.` : "";
  document.title = `${PAGES.get(place.page)[0]} · ${place.scope} · memfold`;
}

async function page() {
  const own = known;
  if (!own.scopes?.length) await identify(own);
  if (own !== known) return;
  // Back may lead to an address that was another tenant's.
  if ((history.state?.tenant ?? viewer.tenant) !== viewer.tenant) clearAddress();
  history.replaceState({ tenant: viewer.tenant }, "");
  const { name, values } = address();
  Object.assign(place, { page: name, scope: values.scope || (own.first ??= firstScope(own)) });
  drawFrame();
  return PAGES.get(name)[1](values);
}

/** A page that failed is tried again, since its cause may pass. */
function retried(error) {
  const node = h("p.problem", { role: "alert" }, prose(error.message));
  return error.status < 500 ? node : live(node, draw);
}

function draw() {
  if (known.refused) return;
  drawer.close();
  return show(page().catch(retried));
}

live(who, async () => {
  const own = known;
  if (!own.scopes) return;
  const hadNone = !own.scopes.length;
  await identify(own);
  if (own !== known) return;
  drawFrame();
  if (hadNone && own.first && own.first !== firstScope(own)) {
    own.first = firstScope(own);
    draw();
  }
});
drawer.addEventListener("click", (event) => event.target === drawer && drawer.close());
addEventListener("unauthorized", () => known.refused || signIn());
addEventListener("hashchange", followAddress);
followAddress();
