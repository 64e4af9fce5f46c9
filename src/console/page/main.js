// The entry point: selects the view, and polls the API to keep the view current.

import { activity } from "./activity.js";
import { agent } from "./agent.js";
import { agentLink, agents } from "./agents.js";
import { describeError, get, missingMachines } from "./api.js";
import { closeDialog } from "./dialogs.js";
import { setChildren, find, keyedList, setText } from "./dom.js";
import { events } from "./events.js";
import { number, partialNote } from "./format.js";
import { job } from "./job.js";
import { overview } from "./overview.js";
import { runs } from "./runs.js";
import { currentPrincipal, isKeyRefused, may, signIn, signOut, takeLoginLink } from "./session.js";
import { tokens } from "./tokens.js";
import { approvals, tunnels } from "./waiting.js";

const POLL_MS = 1000;
const MAX_LISTED_AGENTS = 8;
const VIEWS = new Map(Object.entries({ activity, agent, agents, approvals, events, job, overview, runs, tokens, tunnels }));

/** @type {Status} */
const NO_STATUS = { agents: [], approvals: [], proxies: 0, tunnels: 0, policyError: null };

const search = /** @type {HTMLInputElement} */ (find("#search input"));
const showAgents = keyedList(find("#agents"), (/** @type {AgentState} */ { name }) => name, agentLink);

/** @type {View | null} */
let view = null;
let lastStatus = NO_STATUS;

/** @param {string} hash */
function parse(hash) {
  const [, name, query] = /^#?([^?]*)\??(.*)$/.exec(hash) || [];
  return { name: VIEWS.has(name) ? name : "activity", parameters: new URLSearchParams(query) };
}

/** @param {View} opened */
function showView(opened) {
  missingMachines.clear();
  setChildren(find("#view"), ...opened.nodes);
  view = opened;
  return opened;
}

/** A key that may not review has only its tokens to see. */
function chosenView() {
  const { name, parameters } = parse(location.hash);
  return may("read") ? (VIEWS.get(name) || activity)(parameters) : tokens();
}

function showMatchingAgents() {
  const typed = search.value.trim().toLowerCase();
  showAgents(lastStatus.agents.filter(({ name }) => name.toLowerCase().includes(typed)).slice(0, MAX_LISTED_AGENTS));
}

/**
 * @param {Principal | null} principal
 * @param {Status} status
 */
function showNavigation(principal, status) {
  const { agents, approvals, proxies, tunnels } = (lastStatus = status);
  find("#views").hidden = find("#search").hidden = find("#proxies").hidden = !may("read");
  find("#sign-out").hidden = !principal || !principal.id;
  const scope = principal && !principal.agents.includes("*") ? ` of ${principal.agents.join(", ")}` : "";
  setText(find("#user"), principal && principal.id ? `${principal.name} (${principal.role}${scope})` : "");
  showMatchingAgents();
  for (const [name, count] of Object.entries({ approval: approvals.length, tunnel: tunnels, agent: agents.length })) {
    setText(find(`#${name}-count`), count ? number(count) : "");
  }
  setText(find("#proxies"), proxies === 1 ? "1 proxy is running" : `${proxies || "No"} proxies are running`);
  document.title = `${approvals.length ? `(${approvals.length}) ` : ""}${view ? `${view.title} · ` : ""}Egret`;
  const here = parse(location.hash);
  for (const link of document.querySelectorAll("nav a")) {
    const there = parse(link.getAttribute("href") || "");
    if (there.name === here.name && there.parameters.get("name") === here.parameters.get("name")) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
}

/** Resolves to true if more data is ready, so the caller should poll again immediately. */
async function refresh() {
  try {
    const principal = await currentPrincipal();
    const shown = view || showView(principal ? chosenView() : signIn(""));
    /** @type {Status} */
    const status = may("read") ? await get("status") : NO_STATUS;
    showNavigation(principal, status);
    const hasMore = await shown.update(status);
    setText(find("#error-banner"), status.policyError ? `The policy file does not load:\n${status.policyError}` : "");
    setText(find("#partial-banner"), partialNote([...missingMachines.values()].flat()));
    return hasMore;
  } catch (error) {
    if (!isKeyRefused(error)) {
      setText(find("#error-banner"), describeError(error));
      return false;
    }
    signOut();
    closeDialog();
    showView(signIn(`Not signed in: ${describeError(error)}.`));
    return true;
  }
}

/** Runs one refresh at a time, so that an old response never replaces a newer one. */
async function pollLoop() {
  let [isStale, wake] = [false, () => {}];
  addEventListener("changed", () => {
    isStale = true;
    wake();
  });
  for (;;) {
    isStale = false;
    if ((await refresh()) || isStale) continue;
    await new Promise((resolve) => {
      wake = () => resolve(null);
      setTimeout(wake, POLL_MS);
    });
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

function navigate() {
  takeLoginLink();
  view = null;
  setChildren(find("#view"));
  find("main").focus();
  dispatchEvent(new Event("changed"));
}

takeLoginLink();
document.documentElement.dataset.theme = localStorage.getItem("theme") || "";
find("#theme").addEventListener("click", switchTheme);
find("#skip").addEventListener("click", () => find("main").focus());
find("#sign-out").addEventListener("click", () => {
  signOut();
  location.reload();
});
search.addEventListener("input", showMatchingAgents);
find("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = `activity?${new URLSearchParams({ search: search.value.trim(), since: "24h" })}`;
  search.value = "";
});
addEventListener("hashchange", navigate);
pollLoop();
