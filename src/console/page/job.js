// One job: who started it, what binds it, and all that it and its sub-agents did.

import { decisionList, exportButton } from "./activity.js";
import { ApiError, cachedGet, get, path } from "./api.js";
import { traffic } from "./chart.js";
import { jobLink } from "./dialogs.js";
import { el, factList, keyedList, labelChips, viewLink } from "./dom.js";
import { eventList } from "./events.js";
import { size, time } from "./format.js";
import { hostTable } from "./overview.js";
import { may } from "./session.js";
import { revokeButton } from "./tokens.js";

/** The log is read from this long before a token was created, because the clocks of replicas may differ. */
const CLOCK_SLACK_MS = 15 * 60 * 1000;

const MAX_APPROVALS = 50;

/**
 * @param {URLSearchParams} parameters
 * @returns {View}
 */
export function job(parameters) {
  const id = parameters.get("id") || "none";
  /** @type {Record<string, string>} */
  const filters = { credential: id };
  const [getOrigin, getAsks, getToken] = [cachedGet("events", 300), cachedGet("events", 10), cachedGet(path`tokens/${id}`, 3)];
  const answers = eventList("Answers to its latest approvals");
  answers.card.hidden = true;
  const [heading, totals, hosts, decisions, events] = [el("div", {}), traffic(), hostTable("Hosts", filters), decisionList(), eventList()];
  const showHeading = keyedList(heading, () => id, (/** @type {JobFacts} */ facts) => header(id, facts));
  return {
    title: id,
    nodes: [heading, totals.card, hosts.card, decisions.card, events.card, answers.card],
    async update() {
      // A launch, or a credential from the policy, is not a token in the store.
      /** @type {Token | null} */
      const token = id.startsWith("tok_") ? await getToken({}).catch(nullIfNotFound) : null;
      if (token) filters.since = new Date(Date.parse(token.created) - CLOCK_SLACK_MS).toISOString();
      const startFilters = [...Object.entries(filters), ["action", "create"], ["action", "launch"]];
      const askFilters = { ...filters, action: "ask", limit: String(MAX_APPROVALS) };
      /** @type {[Feed, {events: Entry[]}, {events: Entry[]}]} */
      const [feed, starts, asks] = await Promise.all([get("feed", filters), getOrigin(startFilters), getAsks(askFilters)]);
      const origin = starts.events.find((event) => event.credential === id);
      const { agent, labels } = token || origin || feed.entries[feed.entries.length - 1] || {};
      showHeading([{ agent, labels, origin, token }]);
      totals.show(feed);
      hosts.show(feed);
      answers.card.hidden = asks.events.length === 0;
      const answered = !answers.card.hidden && answers.update(answerFilters(asks.events, filters.since));
      await Promise.all([decisions.show(feed, filters), events.update(filters), answered]);
      return feed.progress !== null;
    },
  };
}

/**
 * An answer names its approval and no credential, because several jobs can share one approval.
 * @param {Entry[]} asks
 */
function answerFilters(asks, since = "") {
  const actions = ["approve", "deny", "add"].map((action) => ["action", action]);
  return [...asks.map(({ approval = "" }) => ["approval", approval]), ...actions, ["since", since]];
}

/** @param {unknown} error */
function nullIfNotFound(error) {
  if (error instanceof ApiError && error.status === 404) return null;
  throw error;
}

/** @param {[string, number | string]} limit */
function limitText([name, value]) {
  return `${name} ${name.endsWith("Bytes") ? size(Number(value)) : value}`;
}

/** @param {Token} token */
function ending({ revoked, expires }) {
  if (revoked) return `revoked at ${time(revoked)}`;
  return expires && `${new Date(expires) < new Date() ? "expired" : "expires"} at ${time(expires)}`;
}

/**
 * @param {string} id
 * @param {JobFacts} facts
 */
function header(id, { agent, labels, origin, token }) {
  const revoke = token && !token.revoked && may("revokeTokens") && revokeButton(token);
  const facts = factList([
    ["Agent", agent && viewLink("agent", { name: agent }, agent)],
    ["Labels", labelChips(labels)],
    ["Started by", origin && `${origin.by} at ${time(origin.ts)}`],
    ["Parent", token && jobLink({ credential: token.parent })],
    ["Token", token && ending(token)],
    ["Own domains", token && token.allowedDomains && (token.allowedDomains.join(", ") || "none")],
    ["Own limits", token && token.limits && Object.entries(token.limits).map(limitText).join(", ")],
  ]);
  const content = agent ? el("section", { class: "card" }, facts) : el("p", { class: "banner held" }, "No record of this job was found among your agents.");
  const actions = el("div", { class: "actions" }, exportButton(() => ({ credential: id })), revoke);
  return el("div", { class: "stack" }, el("header", {}, el("h1", {}, `Job ${id}`), actions), content);
}
