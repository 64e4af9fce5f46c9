// What operators and programs did.

import { cachedGet } from "./api.js";
import { jobLink, openDialog, recordFields } from "./dialogs.js";
import { el, table } from "./dom.js";
import { filterForm } from "./filters.js";
import { callerName, destination, time } from "./format.js";
import { pager } from "./paging.js";

const FILTERS = ["search", "event", "by", "agent", "label", "credential", "since", "until"];

/**
 * @param {URLSearchParams} parameters
 * @returns {View}
 */
export function events(parameters) {
  const list = eventList();
  const filters = filterForm({ view: "events", names: FILTERS, since: "7d" }, parameters, list.reset);
  filters.results.append(list.card);
  return {
    title: "Events",
    nodes: [el("h1", {}, "Events"), ...filters.nodes],
    async update() {
      await filters.apply(() => list.update(filters.values()).then(() => []));
      return false;
    },
  };
}

export function eventList(title = "Changes") {
  const [pages, getPage] = [pager("Newer", "Older"), cachedGet("events", 10)];
  /** @type {Column<Entry>[]} */
  const columns = [
    ["Time", (event) => time(event.ts), "muted"],
    ["Event", eventLink, "wide half"],
    ["By", (event) => event.by, "wrapped half"],
    ["Agent", (event) => event.agent && callerName(event), "name"],
    ["Job", jobLink, "name"],
  ];
  const keyOf = (/** @type {Entry} */ event) => `${event.instance} ${event.seq}`;
  const events = table({ title, empty: "No event matches.", keyOf, columns, controls: pages.node });
  return {
    card: events.card,
    reset: pages.reset,
    /** @param {Query} filters */
    async update(filters) {
      const page = await getPage([...new URLSearchParams(filters), ["cursor", pages.cursor()]]);
      events.show(page.events, pages.label());
      pages.setNext(page.next);
    },
  };
}

/** @param {Entry} event */
function eventLink(event) {
  const title = [event.event, event.action, event.name || event.rule || destination(event) || event.credential].filter(Boolean).join(" ");
  return el("button", { class: "link", click: () => openDialog(title, recordFields(event)) }, title);
}
