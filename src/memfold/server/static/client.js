// Asking the server, and the page's address, which holds all of its state: #page?scope=...&session=...

export const place = { page: "", scope: undefined };

/** Who is looking, and at which store. With `readOnly`, the server refuses every change: offer none. */
export const viewer = { store: "", tenant: "", scope: "", readOnly: false };

export const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

const OF_WHOLE_STORE = ["worker", "doctor"];
/** Those that the server's messages name and that take a store. */
const SUGGESTED = /`memfold (worker|doctor|status|retry|rebuild|facts|sessions)`/g;

/** A command for a shell, such as command("retry"), that reaches the store, tenant and scope on the page. */
export function command(...words) {
  const scoped = place.scope && !OF_WHOLE_STORE.includes(words[0]);
  const within = scoped ? ["--tenant", viewer.tenant, "--scope", place.scope] : [];
  return ["memfold", ...words, "--store", viewer.store, ...within].map(quoted).join(" ");
}

export const workerCommand = () => command("worker", "--data", "DIR");

/** The server's messages name commands bare, as they would be typed where the store is the default. */
export const withFullCommands = (message) =>
  message.replace(SUGGESTED, (_, name) => `\`${name === "worker" ? workerCommand() : command(name)}\``);

const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));

export const link = (page, values = {}) => `#${page}?${query({ scope: place.scope, ...values })}`;

/** Puts `values` in the address without drawing the page again. */
export const keep = (values) => history.replaceState(history.state, "", link(place.page, values));

export async function request(url, body) {
  const headers = { "Content-Type": "application/json" };
  const { token } = sessionStorage;
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(url, { method: body ? "POST" : "GET", headers, body }).catch(() => {
    throw new Error("The server did not answer. Is `memfold serve` still running?");
  });
  if (response.ok) return response.json();
  if (response.status === 401 && token === sessionStorage.token) dispatchEvent(new Event("unauthorized"));
  const { message } = await response.json().catch(() => ({ message: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(withFullCommands(message)), { status: response.status });
}

export const get = (path, values) => request(`${path}?${query({ scope: place.scope, ...values })}`);

export const post = (path, values) => request(path, JSON.stringify({ scope: place.scope, ...values }));
