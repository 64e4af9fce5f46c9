// The live feed, its filters and its chart.

import { cachedGet, describeError, downloadCsv, get } from "./api.js";
import { traffic } from "./chart.js";
import { jobLink, requestLink, showToast } from "./dialogs.js";
import { el, setText, table } from "./dom.js";
import { filterForm } from "./filters.js";
import { number, partialNote, time, transferred, callerName } from "./format.js";
import { pager } from "./paging.js";

const FILTERS = ["search", "agent", "session", "host", "decision", "reason", "label", "credential", "run", "id", "since", "until", "all"];

/**
 * @param {URLSearchParams} parameters
 * @returns {View}
 */
export function activity(parameters) {
  let paused = false;
  const pause = el("button", { click: () => setPaused(!paused) }, "Pause");
  const setPaused = (/** @type {boolean} */ wanted) => {
    paused = wanted;
    setText(pause, paused ? "Resume" : "Pause");
    dispatchEvent(new Event("changed"));
  };
  const [totals, decisions] = [traffic(), decisionList()];
  const filters = filterForm({ view: "activity", names: FILTERS, since: "1h" }, parameters, () => {
    decisions.pages.reset();
    setPaused(false);
  });
  filters.results.append(totals.card, decisions.card);
  decisions.pages.node.addEventListener("click", () => setPaused(false));
  return {
    title: "Activity",
    nodes: [el("header", {}, el("h1", {}, "Activity"), el("div", { class: "actions" }, exportButton(filters.values), pause)), ...filters.nodes],
    async update() {
      let hasMore = false;
      if (paused) return false;
      await filters.apply(async () => {
        /** @type {Feed} */
        const feed = await get("feed", filters.values());
        totals.show(feed);
        await decisions.show(feed, filters.values());
        hasMore = feed.progress !== null;
        return feed.warnings;
      });
      return hasMore;
    },
  };
}

/** @param {() => Query} filters */
export function exportButton(filters) {
  const report = (/** @type {Omissions} */ { missing, suppressed }) =>
    (partialNote(missing) || "Exported.") + (suppressed ? ` ${number(suppressed)} more refusals may match, but the log only counted them.` : "");
  const click = async () => showToast(await downloadCsv(filters()).then(report, (error) => `Failed: ${describeError(error)}`));
  return el("button", { click }, "Export CSV");
}

/** A table of decisions. Its first page follows a feed. */
export function decisionList() {
  const [pages, getPage] = [pager("Newer", "Older"), cachedGet("decisions", 30)];
  const decisions = decisionTable(pages.node);
  return {
    card: decisions.card,
    pages,
    /**
     * @param {Feed} feed
     * @param {Query} filters
     */
    async show(feed, filters) {
      const cursor = pages.cursor();
      /** @type {{decisions: Entry[], next: string | null}} */
      const page = cursor ? await getPage([...new URLSearchParams(filters), ["cursor", cursor]]) : { decisions: feed.entries, next: feed.next };
      decisions.show(page.decisions, pages.label() || feedStatus(feed));
      pages.setNext(page.next);
    },
  };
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

/** @param {Node} controls */
function decisionTable(controls) {
  /** @type {Column<Entry>[]} */
  const columns = [
    ["Time", (entry) => time(entry.ts), "muted"],
    ["Decision", ({ decision }) => (decision === "allow" ? el("span", { class: "pill good" }, "Allowed") : el("span", { class: "pill bad" }, "Refused"))],
    ["Agent", callerName, "name"],
    ["Job", jobLink, "name job"],
    ["Request", requestLink, "wide"],
    ["Reason", (entry) => entry.reason, "muted"],
    ["Result", result],
    ["Sent", (entry) => transferred(entry, "bytesUp"), "number"],
    ["Received", (entry) => transferred(entry, "bytesDown"), "number"],
  ];
  return table({ title: "Decisions", empty: "No decision matches.", keyOf: (entry) => `${entry.instance} ${entry.seq}`, columns, controls });
}
