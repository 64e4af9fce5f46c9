// Dialogs and toasts: the details of a decision, the confirmation of a change, and its result.

import { call, describeError } from "./api.js";
import { el, setChildren, find, setText } from "./dom.js";
import { labelText, request } from "./format.js";

const dialog = /** @type {HTMLDialogElement} */ (find("dialog"));
const TOAST_MS = 6000;
let toastTimer = 0;

// A link in a dialog leads to a view that the dialog would cover.
addEventListener("hashchange", () => dialog.close());

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function openDialog(title, ...content) {
  const close = el("button", { click: () => dialog.close() }, "Close");
  setChildren(dialog, el("header", {}, el("h2", { id: "dialog-title" }, title), close), ...content);
  if (!dialog.open) dialog.showModal();
}

/**
 * A button that names a request and opens the request's full record.
 * @param {Entry} entry
 */
export function requestLink(entry) {
  return el("button", { class: "link", click: () => showEntry(entry) }, request(entry));
}

/** @param {Entry} entry */
async function showEntry(entry) {
  const advice = el("section", {});
  const fields = Object.entries(entry).filter(([name]) => !["v", "event", "hash"].includes(name));
  const text = (/** @type {string} */ name, /** @type {unknown} */ value) => (name === "labels" ? labelText(entry.labels) : String(value));
  const terms = fields.flatMap(([name, value]) => [el("dt", { class: "muted" }, name), el("dd", { class: "mono" }, text(name, value))]);
  openDialog(request(entry), advice, el("dl", {}, ...terms));
  if (entry.decision === "allow" && entry.reason !== "reported") return;
  try {
    setChildren(advice, ...explain(entry, await call("POST", "explain", {}, JSON.stringify(entry))));
  } catch (error) {
    setChildren(advice, el("p", { class: "banner" }, describeError(error)));
  }
}

/**
 * @param {Entry} entry
 * @param {Explanation} explanation
 * @returns {Child[]}
 */
function explain({ detail }, { why, remedy, withheld, allowedNow, snippet }) {
  const cause = why && el("p", { class: "banner" }, `Refused because ${why}${detail ? `: ${detail}` : ""}.`);
  if (snippet) {
    /** @type {HTMLElement} */
    const copy = el("button", { click: () => navigator.clipboard.writeText(snippet).then(() => setText(copy, "Copied")) }, "Copy");
    return [cause, el("header", {}, el("p", {}, "This rule would allow it:"), copy), el("pre", { tabindex: 0 }, snippet)];
  }
  if (withheld) return [cause, el("p", {}, `No rule is suggested: ${withheld}.`), remedy && el("p", {}, remedy)];
  return [cause, el("p", {}, allowedNow ? "The current policy allows the request." : remedy)];
}

/**
 * Sends an action to the API, and shows the result in a toast.
 * @param {string} action
 * @param {Record<string, string>} parameters
 * @param {string | ((result: any) => string)} done
 */
export async function runAction(action, parameters, done) {
  const toast = find("#toast");
  const report = typeof done === "string" ? () => done : done;
  setText(toast, await call("POST", action, parameters).then(report, (error) => `Failed: ${describeError(error)}`));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setText(toast, ""), TOAST_MS);
  dispatchEvent(new Event("changed"));
}

/**
 * A button that asks for confirmation before a change that removes an agent's access.
 * @param {string} verb
 * @param {string} subject
 * @param {string} consequence
 * @param {() => void} change
 */
export function confirmButton(verb, subject, consequence, change) {
  const confirm = () => {
    dialog.close();
    change();
  };
  const ask = () =>
    openDialog(`${verb} ${subject}?`, el("p", {}, consequence), el("div", { class: "actions" }, el("button", { class: "danger", click: confirm }, verb)));
  return el("button", { class: "danger", "aria-label": `${verb} ${subject}`, click: ask }, verb);
}
