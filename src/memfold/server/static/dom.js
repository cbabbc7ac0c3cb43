// Building elements. A string always becomes a text node, so nothing that was logged can become markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** h("a.tag.wide", {href}, ...children). The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  return fill(node, children[0]?.constructor === Object ? children.shift() : {}, children);
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Wraps in `tag` what the one group of `pattern` matches. */
export const marked = (text, pattern, tag) => text.split(pattern).map((part, n) => (n % 2 ? h(tag, part) : part));

export const prose = (text = "") => marked(text, /`([^`]+)`/, "code");

export const empty = (title, ...advice) => h("div.empty", h("h2", title), advice);

export const problem = (error) => h("p.problem", { role: "alert" }, error.message);

export const heading = (title, note, ...tools) =>
  h("div.heading", h("div", h("h1", title), h("p.muted", note)), h("div.tools", tools));

export function select(label, choices, chosen, onchoose) {
  const options = choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { "aria-label": label, onchange: (event) => onchoose(event.target.value) }, options);
}

/** Adds the first `size` items to `list`, and returns a button that adds `further` ones. */
export function paged(list, items, render, size, further = size) {
  let shown = 0;
  const button = h("button.more", { onclick: () => add(further) });
  function add(number) {
    list.append(...items.slice(shown, (shown += number)).flatMap(render));
    button.textContent = `Show more (${(items.length - shown).toLocaleString("en")} left)`;
    button.hidden = shown >= items.length;
  }
  add(size);
  return button;
}

export function table(titles, items, row, size) {
  const body = h("tbody");
  const head = h(
    "thead",
    h(
      "tr",
      titles.map((title) => h("th", title)),
    ),
  );
  return h("div.card.table", h("table", head, body), paged(body, items, row, size));
}

/** Returns a function that shows in `node` what a promise gives, unless a later one has been asked for. */
export function slot(node) {
  let latest;
  return async (promise) => {
    latest = promise;
    node.ariaBusy = true;
    const content = await promise.catch(problem);
    if (latest !== promise) return;
    node.replaceChildren(...[content].flat(Infinity).filter(Boolean));
    node.ariaBusy = false;
  };
}
