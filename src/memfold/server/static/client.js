// Asking the server, and the page's address, which holds all of its state: #page?scope=...&session=...

export const place = { page: "", scope: undefined };

const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));

export const link = (page, values = {}) => `#${page}?${query({ scope: place.scope, ...values })}`;

/** Puts `values` in the address without drawing the page again. */
export const keep = (values) => history.replaceState(null, "", link(place.page, values));

export async function request(url, body) {
  const headers = { "Content-Type": "application/json" };
  if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
  const response = await fetch(url, { method: body ? "POST" : "GET", headers, body }).catch(() => {
    throw new Error("The server did not answer. Is `memfold serve` still running?");
  });
  if (response.ok) return response.json();
  const { message } = await response.json().catch(() => ({ message: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = (path, values) => request(`${path}?${query({ scope: place.scope, ...values })}`);

export const post = (path, values) => request(path, JSON.stringify({ scope: place.scope, ...values }));
