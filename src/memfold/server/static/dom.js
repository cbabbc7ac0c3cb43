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

/** Wraps every second part in `tag`. */
export const marked = (parts, tag = "mark") => parts.map((part, n) => (n % 2 ? h(tag, part) : part));

export const prose = (text = "") => marked(text.split(/`([^`]+)`/), "code");

export const tag = (kind, label = kind) => h("span.tag", { "data-role": kind }, label);

export const empty = (title, ...advice) => h("div.empty", h("h2", title), advice);

export const problem = (error) => h("p.problem", { role: "alert" }, error.message);

export const heading = (title, note, ...tools) =>
  h("div.heading", h("div", h("h1", title), h("p.muted", note)), h("div.tools", tools));

export function select(label, choices, chosen, onchoose) {
  const options = choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { "aria-label": label, onchange: (event) => onchoose(event.target.value) }, options);
}

/** Like replaceChildren, but a child that stays is not touched, so it keeps its focus, selection and scrolling. */
export function arrange(parent, ...children) {
  const wanted = new Set(children.flat(Infinity).filter(Boolean));
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/** Returns a function from items to nodes. An item that is the same as in the last call keeps its nodes. */
export function reusing(render) {
  let made = new Map();
  return (items) => {
    const before = made;
    made = new Map();
    return items.map((item) => {
      let key = JSON.stringify(item);
      while (made.has(key)) key += "+";
      return made.set(key, before.get(key) ?? render(item)).get(key);
    });
  };
}

/** `show(items)` puts the first `size` in `list`, and the button `more` adds `further` ones, which then stay. */
export function pager(list, render, size, further = size) {
  let all = [];
  const nodes = reusing(render);
  const more = h("button.more", { type: "button", hidden: true, onclick: () => ((size += further), show(all)) });
  function show(items) {
    all = items;
    arrange(list, nodes(items.slice(0, size)));
    more.textContent = `Show more (${(items.length - size).toLocaleString("en")} left)`;
    more.hidden = size >= items.length;
  }
  return { more, show };
}

/** For items that do not change. Returns the button. */
export function paged(list, items, render, size) {
  const { more, show } = pager(list, render, size);
  show(items);
  return more;
}

export function table(titles, row, size) {
  const body = h("tbody");
  const { more, show } = pager(body, row, size);
  const head = h("thead", h("tr", ...titles.map((title) => h("th", title))));
  return { node: h("div.card.table", h("table", head, body), more), show };
}

/** Calls `action` once, when `node` has come into the page. Before that it cannot scroll. */
export function onShown(node, action) {
  const observer = new ResizeObserver(() => node.isConnected && (observer.disconnect(), action()));
  observer.observe(node);
}

/** Brings the chosen row of `list` into sight, if it is not. */
export function reveal(list) {
  const row = list.querySelector("[aria-current=true]");
  if (!row) return;
  const [inner, outer] = [row.getBoundingClientRect(), list.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) list.scrollTop += inner.top - outer.top - outer.height / 2;
  row.scrollIntoView({ block: "nearest" });
}

/** Returns a function that loads, and draws unless the data is as before or a later load has been drawn. */
export function updater(load, draw) {
  let [started, drawn, last] = [0, 0];
  return async (...given) => {
    const turn = ++started;
    const data = await load(...given);
    if (turn < drawn) return;
    const text = JSON.stringify(data);
    if (text !== last) draw(data);
    [drawn, last] = [turn, text];
  };
}

/** Marks `node` as busy until `promise` has settled. */
export async function during(node, promise) {
  node.pending = promise;
  node.ariaBusy = true;
  await promise.finally(() => node.pending === promise && (node.ariaBusy = false));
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
