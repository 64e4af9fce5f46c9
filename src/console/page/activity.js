// The live feed, its filters and its chart.

import { ApiError, call } from "./api.js";
import { traffic } from "./chart.js";
import { requestLink } from "./dialogs.js";
import { el, setText, table } from "./dom.js";
import { number, size, time, callerName } from "./format.js";

/** The filters of `egret audit list`: the name, label and placeholder of each. */
const FIELDS = [
  ["agent", "Agent", "any"],
  ["session", "Session", "any"],
  ["host", "Host", ".example.org"],
  ["reason", "Reason", "any"],
  ["label", "Label", "key=value"],
  ["run", "Run", "any"],
  ["id", "Request id", "any"],
  ["since", "Since", "the start"],
  ["until", "Until", "now"],
];

/**
 * @param {URLSearchParams} parameters
 * @returns {View}
 */
export function activity(parameters) {
  let filters = parameters.toString() ? parameters : new URLSearchParams({ since: "1h" });
  let paused = false;
  const pause = el("button", { click: () => setPaused(!paused) }, "Pause");
  const setPaused = (/** @type {boolean} */ wanted) => {
    paused = wanted;
    setText(pause, paused ? "Resume" : "Pause");
    dispatchEvent(new Event("changed"));
  };
  const form = filterForm(filters, (chosen) => {
    filters = chosen;
    history.replaceState(null, "", `#activity?${filters}`);
    setPaused(false);
  });
  const [problem, totals, decisions] = [el("p", { class: "banner", role: "alert" }), traffic(), decisionTable()];
  return {
    title: "Activity",
    nodes: [el("header", {}, el("h1", {}, "Activity"), pause), form, problem, totals.card, decisions.card],
    async update() {
      if (paused) return false;
      try {
        /** @type {Feed} */
        const feed = await call("GET", "feed", new URLSearchParams([...filters].filter(([, value]) => value)));
        setText(problem, feed.warnings.join("\n"));
        totals.card.hidden = decisions.card.hidden = false;
        totals.show(feed);
        decisions.show(feed.entries, feedStatus(feed));
        return feed.progress !== null;
      } catch (error) {
        if (!(error instanceof ApiError) || error.status !== 400) throw error;
        setText(problem, error.message);
        totals.card.hidden = decisions.card.hidden = true;
        return false;
      }
    },
  };
}

/**
 * @param {URLSearchParams} filters
 * @param {(chosen: URLSearchParams) => void} apply
 */
function filterForm(filters, apply) {
  const inputs = FIELDS.map(([name, label, placeholder]) =>
    el("label", {}, label, el("input", { name, placeholder, value: filters.get(name) || "", spellcheck: "false", autocomplete: "off" })),
  );
  const options = [["", "Any"], ["allow", "Allowed"], ["deny", "Refused"]].map(([value, label]) =>
    el("option", { value, selected: filters.get("decision") === value }, label),
  );
  inputs.splice(3, 0, el("label", {}, "Decision", el("select", { name: "decision" }, ...options)));
  const quiet = el("label", {}, el("input", { type: "checkbox", name: "all", checked: filters.has("all") }), "Quiet too");
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const values = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    // An empty `since` is kept: it selects the whole log, whereas no parameters at all select the last hour.
    apply(new URLSearchParams(values.filter(([name, value]) => value || name === "since")));
  };
  const form = el("form", { class: "filters", role: "search", submit, change: submit }, ...inputs, quiet, el("button", {}, "Apply"));
  return form;
}

/** @param {Feed} feed */
export function feedStatus({ progress, entries, totals }) {
  if (progress !== null) return `Reading the log: ${Math.floor(100 * progress)}%`;
  return entries.length < totals.requests ? `The latest ${entries.length} of ${number(totals.requests)}` : "";
}

/** @param {Entry} entry */
function result({ decision, outcome, status }) {
  if (decision !== "allow") return "";
  return outcome === "completed" ? String(status || "done") : outcome || "open";
}

export function decisionTable() {
  /** @type {Column<Entry>[]} */
  const columns = [
    ["Time", (entry) => time(entry.ts), "muted"],
    ["Decision", ({ decision }) => (decision === "allow" ? el("span", { class: "pill good" }, "Allowed") : el("span", { class: "pill bad" }, "Refused"))],
    ["Agent", callerName, "name"],
    ["Request", requestLink, "wide"],
    ["Reason", (entry) => entry.reason, "muted"],
    ["Result", result],
    ["Sent", (entry) => size(entry.bytesUp), "number"],
    ["Received", (entry) => size(entry.bytesDown), "number"],
  ];
  return table({ title: "Decisions", empty: "No decision matches.", keyOf: (entry) => `${entry.instance} ${entry.seq}`, columns });
}
