// The list of all agents.

import { feedStatus } from "./activity.js";
import { get } from "./api.js";
import { el, table, viewLink } from "./dom.js";
import { number } from "./format.js";
import { COUNT_COLUMNS } from "./overview.js";
import { pager } from "./paging.js";

const PAGE = 50;
const NO_TRAFFIC = { requests: 0, refusals: 0, bytesUp: 0, bytesDown: 0 };

/** @param {AgentState} agent */
export function agentLink({ name, suspended }) {
  return viewLink("agent", { name }, name, suspended && " ", suspended && el("span", { class: "pill bad" }, "Suspended"));
}

/** @returns {View} */
export function agents() {
  const pages = pager("Previous", "Next");
  const input = () => {
    pages.reset();
    dispatchEvent(new Event("changed"));
  };
  const filter = el("input", { type: "search", "aria-label": "Filter by name", placeholder: "Filter by name", input });
  /** @type {Column<AgentState & {counts: Counts}>[]} */
  const columns = [["Agent", agentLink, "wrapped"], ...COUNT_COLUMNS];
  const list = table({ title: "Traffic in the last 24 hours", empty: "No agent matches.", keyOf: ({ name }) => name, columns, controls: pages.node });
  return {
    title: "Agents",
    nodes: [el("header", {}, el("h1", {}, "Agents"), filter), list.card],
    async update(status) {
      /** @type {Feed} */
      const feed = await get("feed", { since: "24h" });
      const counts = new Map(feed.agents.map(({ agent, counts }) => [agent, counts]));
      const matching = status.agents.filter(({ name }) => name.toLowerCase().includes(filter.value.trim().toLowerCase()));
      // Suspended agents come first, so that none is overlooked on a later page.
      matching.sort((a, b) => Number(b.suspended) - Number(a.suspended));
      const start = Number(pages.cursor());
      const page = matching.slice(start, start + PAGE).map((agent) => ({ ...agent, counts: counts.get(agent.name) || NO_TRAFFIC }));
      const range = matching.length > PAGE ? `${start + 1} to ${start + page.length} of ${number(matching.length)}` : "";
      list.show(page, feed.progress === null ? range : feedStatus(feed));
      pages.setNext(start + PAGE < matching.length ? String(start + PAGE) : null);
      return feed.progress !== null;
    },
  };
}
