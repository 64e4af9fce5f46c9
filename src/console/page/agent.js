// The view of one agent: its policy, its traffic, and controls to suspend it or revoke its access.

import { call, get, path } from "./api.js";
import { traffic } from "./chart.js";
import { confirmButton, report } from "./dialogs.js";
import { el, setChildren, keyedList, table, viewLink } from "./dom.js";
import { fieldText, number, size, time } from "./format.js";
import { hostTable } from "./overview.js";
import { may } from "./session.js";
import { tokenList } from "./tokens.js";

const MAX_RULES = 60;

/** The text shown for each list when the list is unset. */
const UNSET = new Map([
  ["allowed", "no tools"],
  ["network.allowedPorts", "any port"],
  ["web.allowedDomains", "any name"],
  ["browser.allowedDomains", "any name"],
]);

/**
 * @param {URLSearchParams} parameters
 * @returns {View}
 */
export function agent(parameters) {
  const name = parameters.get("name") || "";
  const session = parameters.get("session") || "";
  const recent = { agent: name, since: "24h" };
  const [heading, budgets] = [el("div", {}), el("div", { class: "padded budget" })];
  const showHeading = keyedList(heading, () => name, (/** @type {Pick<Agent, "suspended" | "sessions">} */ details) => header(name, parameters, details));
  const [totals, settings, hosts, tokens, grants] = [traffic(), settingTable(), hostTable("Hosts in the last 24 hours", recent), tokenList(name), grantTable()];
  if (may("admin")) grants.card.append(grantForm(name));
  const [exposure, notes] = [exposureTable(), el("div", { class: "muted" })];
  exposure.card.append(notes);
  const limits = el("section", { class: "card" }, el("header", {}, el("h2", {}, "Budgets and limits")), budgets);
  return {
    title: name,
    nodes: [heading, totals.card, exposure.card, el("div", { class: "pair" }, settings.card, limits, tokens.card, grants.card), hosts.card],
    async update() {
      /** @type {[Agent, Feed, void]} */
      const [details, feed] = await Promise.all([get(path`agents/${name}`, { session }), get("feed", recent), tokens.update()]);
      showHeading([{ suspended: details.suspended, sessions: details.sessions }]);
      totals.show(feed);
      exposure.show(details.exposure.waysOut);
      setChildren(notes, details.exposure.notes.length > 0 && el("div", { class: "padded" }, details.exposure.notes.join(" ")));
      settings.show(details.settings);
      setChildren(budgets, ...describeLimits(details));
      grants.show(details.grants);
      hosts.show(feed);
      return feed.progress !== null;
    },
  };
}

/**
 * @param {string} name
 * @param {URLSearchParams} parameters
 * @param {Pick<Agent, "suspended" | "sessions">} details
 */
function header(name, parameters, { suspended, sessions }) {
  const change = () => {
    location.hash = `agent?${new URLSearchParams(choice.value ? { name, session: choice.value } : { name })}`;
  };
  const options = sessions.map((session) => el("option", { value: session, selected: parameters.get("session") === session }, `Policy in ${session}`));
  const choice = el("select", { "aria-label": "Session", change }, el("option", { value: "" }, "Policy with no session"), ...options);
  const consequence = "The agent's requests are refused and its connections are closed until you resume it.";
  const suspend = () => report(call("POST", path`agents/${name}/suspend`), `${name} is suspended.`);
  const resume = () => report(call("POST", path`agents/${name}/resume`), `${name} is active.`);
  const suspendButton = suspended
    ? may("admin") && el("button", { class: "primary", click: resume }, "Resume")
    : may("approve") && confirmButton("Suspend", name, consequence, suspend);
  const decisions = viewLink("activity", { agent: name, since: "24h" }, "Its decisions");
  return el(
    "header",
    {},
    el("h1", {}, name, " ", suspended && el("span", { class: "pill bad" }, "Suspended")),
    el("div", { class: "actions" }, decisions, sessions.length > 0 && choice, suspendButton),
  );
}

/** @param {Agent} details */
function describeLimits({ limits, spent }) {
  const line = (/** @type {string[]} */ ...parts) => el("p", {}, ...parts.map((part) => el("span", {}, part)));
  /**
   * @param {string} label
   * @param {number} used
   * @param {number | undefined} max
   */
  const budget = (label, used, max) =>
    max === undefined
      ? [line(label, "no limit")]
      : [line(label, `${size(used)} of ${size(max)}`), el("meter", { "aria-label": label, value: used, max, high: 0.9 * max, optimum: 0 })];
  const count = (/** @type {number | undefined} */ limit) => (limit === undefined ? "no limit" : `at most ${number(limit)}`);
  return [
    ...budget("Upload", spent ? spent.up : 0, limits.uploadBytes),
    ...budget("Download", spent ? spent.down : 0, limits.downloadBytes),
    spent && line("Budgets renew", time(spent.renews)),
    line("Requests a minute", count(limits.requestsPerMinute)),
    line("Connections at once", count(limits.connections)),
  ];
}

/** @param {Setting} setting */
function settingValue({ key, value }) {
  if (value === null) return UNSET.get(key) || "nowhere";
  const items = [value].flat();
  const more = items.length > MAX_RULES && `and ${number(items.length - MAX_RULES)} more`;
  const shown = items.slice(0, MAX_RULES).map((item) => el("code", {}, fieldText(item)));
  return items.length === 0 ? "nothing" : [...shown, more];
}

function exposureTable() {
  /** @type {Column<WayOut>[]} */
  const columns = [
    ["Class", (way) => el("span", { class: way.class === "open" ? "pill bad" : "pill" }, way.class)],
    ["Kind", (way) => way.kind],
    ["Target", (way) => way.target, "wrapped half mono"],
    ["To close it", (way) => way.fix, "wrapped half"],
  ];
  return table({ title: "Ways that data can leave", empty: "None.", keyOf: (way) => `${way.kind} ${way.target} ${way.fix}`, columns });
}

function settingTable() {
  /** @type {Column<Setting>[]} */
  const columns = [
    ["Setting", (setting) => setting.key],
    ["Value", settingValue, "wrapped"],
    ["Layer", ({ layer, parts }) => (parts ? parts.map((part) => part.layer).join(" + ") : layer), "muted"],
  ];
  return table({ title: "Effective policy", empty: "", keyOf: (setting) => setting.key, columns });
}

function grantTable() {
  const consequence = "The grant ends, and connections that only it allowed close.";
  /** @type {Column<Grant>[]} */
  const columns = [
    ["Rule", (grant) => grant.rule, "wrapped mono"],
    ["Session", (grant) => grant.session || "all", "name"],
    ["Expires", (grant) => time(grant.expires), "muted"],
  ];
  const revoke = (/** @type {Grant} */ { id, rule }) => report(call("DELETE", path`grants/${id}`), `Revoked ${rule}.`);
  if (may("approve")) columns.push(["Action", (grant) => confirmButton("Revoke", grant.rule, consequence, () => revoke(grant)), "number"]);
  return table({ title: "Grants", empty: "No active grants.", keyOf: (grant) => grant.id, columns });
}

/** @param {string} agent */
function grantForm(agent) {
  const rule = el("input", { name: "rule", placeholder: "docs.example.org", required: true, spellcheck: "false", autocomplete: "off" });
  const ttl = el("input", { name: "ttl", value: "1h", required: true });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    /** @param {Grant & {warnings: string[]}} grant */
    const done = (grant) => [`Granted ${grant.rule}.`, ...grant.warnings.map((own) => `Warning: ${own}.`)].join(" ");
    report(call("POST", "grants", { agent, rule: rule.value, ttl: ttl.value }), done);
  };
  return el("form", { class: "filters padded", submit }, el("label", {}, "Rule", rule), el("label", {}, "For", ttl), el("button", {}, "Grant"));
}
