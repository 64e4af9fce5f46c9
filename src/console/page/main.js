// The entry point: selects the view, and polls the API to keep the view current.

import { activity } from "./activity.js";
import { agent } from "./agent.js";
import { ApiError, call, describeError, logIn } from "./api.js";
import { el, setChildren, find, keyedList, setText } from "./dom.js";
import { number } from "./format.js";
import { runs } from "./runs.js";
import { approvals, tunnels } from "./waiting.js";

const POLL_MS = 1000;
const VIEWS = new Map(Object.entries({ activity, agent, approvals, runs, tunnels }));

const showAgents = keyedList(find("#agents"), (/** @type {Overview["agents"][0]} */ { name }) => name, ({ name, suspended }) =>
  el("a", { href: `#agent?${new URLSearchParams({ name })}` }, name, suspended && el("span", { class: "pill bad" }, "Suspended")),
);

/** @param {string} hash */
function parse(hash) {
  const [, name, query] = /^#?([^?]*)\??(.*)$/.exec(hash) || [];
  return { name: VIEWS.has(name) ? name : "activity", parameters: new URLSearchParams(query) };
}

function openView() {
  logIn();
  const { name, parameters } = parse(location.hash);
  const opened = (VIEWS.get(name) || activity)(parameters);
  setChildren(find("#view"), ...opened.nodes);
  return opened;
}

/** @param {Overview} overview */
function showNavigation({ agents, approvals, proxies, tunnels }) {
  showAgents(agents);
  setText(find("#approval-count"), approvals.length ? number(approvals.length) : "");
  setText(find("#tunnel-count"), tunnels.count ? number(tunnels.count) : "");
  setText(find("#proxies"), proxies === 1 ? "1 proxy is running" : `${proxies || "No"} proxies are running`);
  document.title = `${approvals.length ? `(${approvals.length}) ` : ""}${view.title} · Egret`;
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
    /** @type {Overview} */
    const overview = await call("GET", "overview", {});
    find("#view").hidden = false;
    showNavigation(overview);
    const hasMore = await view.update(overview);
    setText(find("#error-banner"), overview.policyError ? `The policy file does not load:\n${overview.policyError}` : "");
    return hasMore;
  } catch (error) {
    const isLoggedOut = error instanceof ApiError && error.status === 401;
    find("#view").hidden = isLoggedOut;
    setText(find("#error-banner"), isLoggedOut ? "To log in, open the link that `egret console` printed." : describeError(error));
    return false;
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

let view = openView();
document.documentElement.dataset.theme = localStorage.getItem("theme") || "";
find("#theme").addEventListener("click", switchTheme);
find("#skip").addEventListener("click", () => find("main").focus());
addEventListener("hashchange", () => {
  view = openView();
  find("main").focus();
  dispatchEvent(new Event("changed"));
});
pollLoop();
