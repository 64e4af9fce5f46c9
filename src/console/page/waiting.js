// Views of work in progress: requests that await approval, and open tunnels.

import { call, get, path } from "./api.js";
import { jobLink, report, requestLink } from "./dialogs.js";
import { el, labelChips, table, viewLink } from "./dom.js";
import { destination, number, time, callerName } from "./format.js";
import { may } from "./session.js";

const CLICK_GUARD_MS = 600;

/** @returns {View} */
export function approvals() {
  /** @type {string[]} */
  let shown = [];
  /** @type {Map<string, number>} */
  let lastSeenRequests = new Map();
  /** @type {Column<Approval>[]} */
  const columns = [
    // Nothing here is truncated: the end of a host name identifies its owner, and a label its job.
    ["Agent and job", (approval) => [el("p", {}, activityLink(approval)), ...labelChips(approval.labels)], "wrapped half"],
    ["Wants to reach", destination, "wrapped half mono"],
    ["Requests", (approval) => number(approval.requests), "number"],
    ["Held until", (approval) => (approval.requests ? time(approval.expires) : "No longer held"), "muted"],
  ];
  if (may("approve")) columns.push(["Answer", (approval) => decisionButtons(approval, () => lastSeenRequests.get(approval.id))]);
  const empty = 'Nothing is waiting. An agent\'s unlisted names are held here if its network.mode is "ask".';
  const pending = table({ title: "Pending approvals", empty, keyOf: (approval) => approval.id, columns });
  pending.card.classList.add("approvals");
  const reach = "Approving for an hour, or denying, applies to every job of that agent and session, whatever its labels.";
  return {
    title: "Approvals",
    nodes: [el("h1", {}, "Approvals"), pending.card, el("p", { class: "muted" }, may("approve") && reach)],
    async update(status) {
      const ids = status.approvals.map((approval) => approval.id);
      // A click meant for a row that was just removed must not approve the row that took its place.
      if (shown.some((id, index) => ids[index] !== id)) {
        pending.card.classList.add("shifted");
        setTimeout(() => pending.card.classList.remove("shifted"), CLICK_GUARD_MS);
      }
      shown = ids;
      pending.show(status.approvals);
      // A click must not approve requests that appeared too late for the operator to see them.
      const lastRequests = new Map(status.approvals.map((approval) => [approval.id, approval.lastRequest]));
      for (const [id, last] of lastRequests) if (!lastSeenRequests.has(id)) lastSeenRequests.set(id, last);
      setTimeout(() => (lastSeenRequests = lastRequests), CLICK_GUARD_MS);
      return false;
    },
  };
}

/**
 * A link to what the jobs that share this approval have done.
 * @param {Approval} approval
 */
function activityLink(approval) {
  const { agent, session = "", labels = {} } = approval;
  const labelFilters = Object.entries(labels).map(([key, value]) => ["label", `${key}=${value}`]);
  return viewLink("activity", [["agent", agent], ["session", session], ...labelFilters, ["since", "24h"]], callerName(approval));
}

/** @param {number} requests */
function times(requests) {
  return requests === 1 ? "once" : `${number(requests)} times`;
}

/**
 * @param {Approval} approval
 * @param {() => number | undefined} lastSeenRequest
 */
function decisionButtons(approval, lastSeenRequest) {
  const { id, host } = approval;
  const approve = (/** @type {object} */ scope) => call("POST", path`approvals/${id}/approve`, scope);
  const approveSeen = () => {
    const through = lastSeenRequest() || approval.lastRequest;
    report(approve({ through }), ({ requests }) => `Approved ${host} ${times(requests)}.`);
  };
  /**
   * @param {string} label
   * @param {string} style
   * @param {() => void} click
   */
  const button = (label, style, click) => el("button", { class: style, "aria-label": `${label}: ${host}`, click }, label);
  return el(
    "div",
    { class: "actions" },
    ...(approval.requests ? [button(`Approve ${times(approval.requests)}`, "primary", approveSeen)] : []),
    button("Approve for 1 hour", "", () => report(approve({ ttl: "1h" }), ({ grant }) => `Granted ${grant.rule} for an hour.`)),
    button("Deny", "danger", () => report(call("POST", path`approvals/${id}/deny`), `Denied ${host}.`)),
  );
}

/** @returns {View} */
export function tunnels() {
  /** @type {Column<Entry>[]} */
  const columns = [
    ["Opened", (entry) => time(entry.ts), "muted"],
    ["Agent", ({ agent = "", session }) => viewLink("agent", { name: agent }, callerName({ agent, session })), "name"],
    ["Job", jobLink, "name job"],
    ["Request", requestLink, "wide"],
    ["Reason", (entry) => entry.reason, "muted"],
  ];
  const keyOf = (/** @type {Entry} */ entry) => `${entry.instance} ${entry.seq}`;
  const open = table({ title: "Tunnels, and requests that are under way", empty: "Nothing is open.", keyOf, columns });
  return {
    title: "Open tunnels",
    nodes: [el("h1", {}, "Open tunnels"), open.card],
    async update() {
      /** @type {Tunnels} */
      const { count, oldest, reading } = await get("tunnels");
      const truncation = count > oldest.length ? `The oldest ${oldest.length} of ${number(count)}` : "";
      open.show(oldest, reading ? "Reading the log" : truncation);
      return reading;
    },
  };
}
