// Choosing the page, the scope and the token.

import { briefing } from "./briefing.js";
import { link, place, request, viewer } from "./client.js";
import { h, select, slot } from "./dom.js";
import { facts } from "./facts.js";
import { health } from "./health.js";
import { reference } from "./reference.js";
import { scan } from "./scan.js";
import { search } from "./search.js";
import { sessions } from "./sessions.js";
import { summaries } from "./summaries.js";

const PAGES = new Map([
  ["briefing", ["Briefing", briefing]],
  ["summaries", ["Summaries", summaries]],
  ["sessions", ["Sessions", sessions]],
  ["facts", ["Facts", facts]],
  ["search", ["Search", search]],
  ["scan", ["Scan", scan]],
  ["health", ["Health", health]],
  ["api", ["API", reference]],
]);
const [nav, who, main, drawer] = ["nav", "#who", "main", "dialog"].map((name) => document.querySelector(name));
const show = slot(main);
let known;

function useToken(token) {
  sessionStorage.token = token;
  known = null;
  draw();
}

function signIn() {
  const input = h("input.grow", { type: "password", "aria-label": "Token", required: true, pattern: " *[!-~]+ *" });
  const onsubmit = (event) => (event.preventDefault(), useToken(input.value.trim()));
  who.replaceChildren();
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("p.muted", "Paste your tenant's token. It is kept in this tab only."),
    h("div.row", input, h("button.primary", "Sign in")),
    sessionStorage.token && h("p.problem", { role: "alert" }, "The server does not know that token."),
  );
}

/** The tenant, its scopes, and the scope to open when the address names none. */
async function identify() {
  const { tenant, scope } = Object.assign(viewer, await request("dashboard/viewer"));
  const scopes = await request("v1/scopes");
  return { tenant, scopes, first: scopes.includes(scope) ? scope : (scopes[0] ?? scope) };
}

async function page() {
  const { tenant, scopes, first } = known?.scopes.length ? known : (known = await identify());
  const [, name, query] = location.hash.match(/^#?(\w*)\??(.*)/);
  const values = Object.fromEntries(new URLSearchParams(query));
  Object.assign(place, { page: PAGES.has(name) ? name : "briefing", scope: values.scope || first });

  const tab = ([key, [label]]) => h("a", { href: link(key), "aria-current": key === place.page && "page" }, label);
  nav.replaceChildren(...[...PAGES].map(tab));
  const choices = [...new Set([...scopes, place.scope])].map((scope) => [scope, scope]);
  who.replaceChildren(
    h("span", h("span.muted", "Tenant "), tenant),
    h(
      "label",
      "Scope",
      select("Scope", choices, place.scope, (scope) => (location.hash = link(place.page, { scope }))),
    ),
    sessionStorage.token ? h("button", { onclick: () => useToken("") }, "Sign out") : "",
  );
  const [label, render] = PAGES.get(place.page);
  document.title = `${label} · ${place.scope} · memfold`;
  return render(values);
}

function draw() {
  drawer.close();
  show(page().catch((error) => (error.status === 401 ? signIn() : Promise.reject(error))));
}

drawer.addEventListener("click", (event) => event.target === drawer && drawer.close());
addEventListener("hashchange", draw);
draw();
