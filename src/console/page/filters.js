// The form that sets the filters of a view of the log.

import { ApiError } from "./api.js";
import { el, setText } from "./dom.js";

/** The label and the placeholder of each filter that takes text. */
const FIELDS = new Map([
  ["search", ["Search", "any words"]],
  ["agent", ["Agent", "any"]],
  ["session", ["Session", "any"]],
  ["host", ["Host", ".example.org"]],
  ["reason", ["Reason", "any"]],
  ["label", ["Label", "key=value"]],
  ["credential", ["Credential", "any"]],
  ["run", ["Run", "any"]],
  ["id", ["Request id", "any"]],
  ["event", ["Event", "any"]],
  ["by", ["By", "anyone"]],
  ["since", ["Since", "the start"]],
  ["until", ["Until", "now"]],
]);
const DECISIONS = [["", "Any"], ["allow", "Allowed"], ["deny", "Refused"]];

/**
 * @param {string} name
 * @param {string} value
 */
function field(name, value) {
  if (name === "all") return el("label", {}, el("input", { type: "checkbox", name, value: "true", checked: value === "true" }), "Quiet too");
  if (name === "decision") {
    const options = DECISIONS.map(([own, label]) => el("option", { value: own, selected: own === value }, label));
    return el("label", {}, "Decision", el("select", { name }, ...options));
  }
  const [label, placeholder] = FIELDS.get(name) || [];
  return el("label", {}, label, el("input", { name, placeholder, value, spellcheck: "false", autocomplete: "off" }));
}

/**
 * The filters are kept in the address, so that it can be shared.
 * @param {{view: string, names: string[], since: string}} layout `since` is the period if `parameters` are empty.
 * @param {URLSearchParams} parameters
 * @param {() => void} onChange
 */
export function filterForm({ view, names, since }, parameters, onChange) {
  let filters = parameters.toString() ? parameters : new URLSearchParams({ since });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const values = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    // An empty `since` is kept: it selects the whole log, whereas no parameters at all select the default period.
    filters = new URLSearchParams(values.filter(([name, value]) => value || name === "since"));
    history.replaceState(null, "", `#${view}?${filters}`);
    onChange();
    dispatchEvent(new Event("changed"));
  };
  const fields = names.map((name) => field(name, filters.get(name) || ""));
  const form = el("form", { class: "filters", role: "search", submit, change: submit }, ...fields, el("button", {}, "Apply"));
  const [problem, results] = [el("p", { class: "banner", role: "alert" }), el("div", { class: "stack" })];
  return {
    nodes: [form, problem, results],
    /** Holds what the filters select. It is hidden while they are invalid. */
    results,
    values: (/** @type {Record<string, string>} */ more = {}) => new URLSearchParams([...filters, ...Object.entries(more)]),
    /**
     * Runs `load`, which resolves to its warnings, and shows those or why the API refused the filters.
     * @param {() => Promise<string[]>} load
     */
    async apply(load) {
      try {
        setText(problem, (await load()).join("\n"));
        results.hidden = false;
      } catch (error) {
        if (!(error instanceof ApiError) || error.status !== 400) throw error;
        setText(problem, error.message);
        results.hidden = true;
      }
    },
  };
}
