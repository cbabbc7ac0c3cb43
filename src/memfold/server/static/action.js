// A button that changes the store, and the form in which it asks first.

import { post, viewer } from "./client.js";
import { during, h, problem } from "./dom.js";
import { refresh } from "./live.js";

/** There is none for a token that may only read. */
export const action = (selector, label, onclick) => !viewer.readOnly && h(selector, { type: "button", onclick }, label);

export const write = (route, values) => post(`v1/${route}`, values);

/**
 * Shows the `fields`, which may be a promise, and calls `act` with their values once `verb` is pressed.
 * What `act` returns is shown as a receipt. A refusal leaves the form as it was typed.
 */
export function ask({ title, fields, verb, danger, act }) {
  const [body, failure] = [h("div.form-body"), h("div")];
  const submit = h(danger ? "button.primary.danger" : "button.primary", { disabled: true }, verb);
  const close = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h("form", h("h2", title), body, failure, h("div.row.end", close, submit));
  const dialog = h("dialog.form", { "aria-label": title, onclose: () => dialog.remove() }, form);

  async function attempt(work) {
    submit.disabled = true;
    failure.replaceChildren();
    await during(form, work()).catch((error) => failure.replaceChildren(problem(error)));
  }

  async function prepare() {
    body.replaceChildren(h("div", await fields));
    submit.disabled = false;
    body.querySelector("textarea, input")?.focus();
  }

  async function send() {
    // What has been sent cannot be called back, so the form stays until it is known how that went.
    close.disabled = true;
    const receipt = await act(Object.fromEntries(new FormData(form))).finally(() => {
      submit.disabled = close.disabled = false;
    });
    submit.remove();
    await refresh();
    if (!receipt) return dialog.close();
    body.replaceChildren(h("div", receipt));
    close.textContent = "Close";
    close.focus();
  }

  form.onsubmit = (event) => (event.preventDefault(), attempt(send));
  dialog.addEventListener("cancel", (event) => close.disabled && event.preventDefault());
  document.body.append(dialog);
  dialog.showModal();
  attempt(prepare);
}

// A form belongs to the scope and the token that it was opened with.
for (const name of ["hashchange", "unauthorized"])
  addEventListener(name, () => document.querySelectorAll("dialog.form").forEach((dialog) => dialog.close()));
