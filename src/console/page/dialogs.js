// Dialogs and toasts: the details of a decision, the confirmation of a change, and its result.

import { call, describeError } from "./api.js";
import { el, factList, labelChips, setChildren, find, setText, viewLink } from "./dom.js";
import { fieldText, labelText, request } from "./format.js";

const dialog = /** @type {HTMLDialogElement} */ (find("dialog"));
const TOAST_MS = 6000;
let toastTimer = 0;

// A link in a dialog leads to a view that the dialog would cover.
addEventListener("hashchange", closeDialog);

export function closeDialog() {
  dialog.close();
}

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

/**
 * A link to the job of a record: the credential that an operator issued, above any sub-agents.
 * @param {Pick<Entry, "credential" | "lineage" | "labels">} entry
 * @param {string} [text]
 */
export function jobLink({ credential, lineage = [], labels }, text) {
  const id = lineage[0] || credential;
  return id && viewLink("job", { id }, text || labelText(labels) || id);
}

/** @param {Entry} entry */
export function recordFields(entry) {
  const fields = Object.entries(entry).filter(([name]) => !["v", "event", "hash"].includes(name));
  return factList(fields.map(([name, value]) => [name, name === "labels" ? labelChips(entry.labels) : fieldText(value)]));
}

/** @param {Entry} entry */
async function showEntry(entry) {
  const advice = el("section", {});
  openDialog(request(entry), advice, entry.credential && el("p", {}, jobLink(entry, "Show this job")), recordFields(entry));
  if (entry.decision === "allow" && entry.reason !== "reported") return;
  try {
    setChildren(advice, ...explain(entry, await call("POST", "explain", entry)));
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

/** @param {string} text */
export function showToast(text) {
  setText(find("#toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setText(find("#toast"), ""), TOAST_MS);
}

/**
 * Shows the result of a change in a toast.
 * @param {Promise<any>} change
 * @param {string | ((result: any) => string)} done
 */
export async function report(change, done) {
  showToast(await change.then(typeof done === "string" ? () => done : done, (error) => `Failed: ${describeError(error)}`));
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
