// The fleet at a glance: who is refused most, and who sends most.

import { feedStatus } from "./activity.js";
import { get } from "./api.js";
import { traffic } from "./chart.js";
import { el, table, viewLink } from "./dom.js";
import { number, transferred } from "./format.js";

const TOP = 10;
const PERIODS = [["1h", "Last hour"], ["24h", "Last 24 hours"], ["7d", "Last 7 days"]];

/**
 * @param {URLSearchParams} parameters
 * @returns {View}
 */
export function overview(parameters) {
  const since = parameters.get("since") || "24h";
  const change = () => (location.hash = `overview?${new URLSearchParams({ since: period.value })}`);
  const periods = PERIODS.some(([value]) => value === since) ? PERIODS : [...PERIODS, [since, `Since ${since}`]];
  const options = periods.map(([value, label]) => el("option", { value, selected: value === since }, label));
  /** @type {HTMLSelectElement} */
  const period = el("select", { "aria-label": "Period", change }, ...options);
  const [totals, hosts] = [traffic(), hostTable("Busiest hosts", { since })];
  const refused = ranking("Refused most", "refusals", { since, decision: "deny" });
  const sending = ranking("Sending most", "bytesUp", { since });
  return {
    title: "Overview",
    nodes: [el("header", {}, el("h1", {}, "Overview"), period), totals.card, el("div", { class: "pair" }, refused.card, sending.card), hosts.card],
    async update() {
      /** @type {Feed} */
      const feed = await get("feed", { since });
      for (const part of [totals, refused, sending, hosts]) part.show(feed);
      return feed.progress !== null;
    },
  };
}

/**
 * @param {string} title
 * @param {"refusals" | "bytesUp"} measure
 * @param {Record<string, string>} filters Those of the decisions to which an agent's row leads.
 */
function ranking(title, measure, filters) {
  /** @type {Column<AgentCounts & {max: number}>[]} */
  const columns = [
    ["Agent", ({ agent }) => viewLink("activity", { ...filters, agent }, agent), "name"],
    ["Compared", ({ counts, max }) => el("meter", { class: measure, "aria-hidden": "true", value: counts[measure], max }), "wide"],
    measure === "refusals" ? ["Refused", ({ counts }) => number(counts.refusals), "number"] : ["Sent", ({ counts }) => transferred(counts, measure), "number"],
    ["Requests", ({ counts }) => number(counts.requests), "number"],
  ];
  const rows = table({ title, empty: "None.", keyOf: ({ agent }) => agent, columns });
  return {
    card: rows.card,
    /** @param {Feed} feed */
    show(feed) {
      const ranked = feed.agents.filter(({ counts }) => counts[measure] > 0).sort((a, b) => b.counts[measure] - a.counts[measure]);
      const truncation = ranked.length > TOP ? `The top ${TOP} of ${number(ranked.length)}` : "";
      rows.show(ranked.slice(0, TOP).map((row) => ({ ...row, max: ranked[0].counts[measure] })), feed.progress === null ? truncation : feedStatus(feed));
    },
  };
}

/** @type {Column<{counts: Counts}>[]} */
export const COUNT_COLUMNS = [
  ["Requests", ({ counts }) => number(counts.requests), "number"],
  ["Refused", ({ counts }) => el("span", { class: counts.refusals ? "bad" : "muted" }, number(counts.refusals)), "number"],
  ["Sent", ({ counts }) => transferred(counts, "bytesUp"), "number"],
  ["Received", ({ counts }) => transferred(counts, "bytesDown"), "number"],
];

/**
 * @param {string} title
 * @param {Record<string, string>} filters
 */
export function hostTable(title, filters) {
  /** @type {Column<HostCounts>[]} */
  const columns = [["Host", ({ host }) => viewLink("activity", { ...filters, host }, host), "wrapped mono"], ...COUNT_COLUMNS];
  const hosts = table({ title, empty: "None.", keyOf: ({ host }) => host, columns });
  return {
    card: hosts.card,
    /** @param {Feed} feed */
    show(feed) {
      const truncation = feed.hostCount > feed.hosts.length ? `The busiest ${feed.hosts.length} of ${number(feed.hostCount)}` : "";
      hosts.show(feed.hosts, feed.progress === null ? truncation : feedStatus(feed));
    },
  };
}
