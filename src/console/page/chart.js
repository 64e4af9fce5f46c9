// The traffic card: totals, and a chart of allowed and refused requests over time.

import { el, setChildren, svg } from "./dom.js";
import { duration, number, time, transferred } from "./format.js";

export function traffic() {
  const card = el("section", { class: "card", "aria-label": "Traffic" });
  let drawn = "";
  return {
    card,
    /** @param {Feed} feed */
    show(feed) {
      const json = JSON.stringify([feed.totals, feed.hostCount, feed.timeline, feed.progress]);
      const reading = feed.progress !== null && el("p", { class: "banner held" }, "These totals are incomplete while the log is being read.");
      if (json !== drawn) setChildren(card, stats(feed), chart(feed.timeline), reading);
      drawn = json;
    },
  };
}

/** @param {Feed} feed */
function stats({ totals, hostCount }) {
  const figures = [
    ["Allowed", number(totals.requests - totals.refusals), "good"],
    ["Refused", number(totals.refusals), "bad"],
    ["Hosts", number(hostCount)],
    ["Sent", transferred(totals, "bytesUp")],
    ["Received", transferred(totals, "bytesDown")],
  ];
  const each = figures.map(([name, value, style]) => el("div", {}, el("dt", {}, name), el("dd", { class: style }, value)));
  return el("dl", { class: "stats" }, ...each);
}

/** @param {Timeline} timeline */
function chart({ start, width, bars }) {
  const peak = Math.max(0, ...bars.map(([allowed, refused]) => allowed + refused));
  // A single refusal among thousands of requests must still be visible.
  const height = (/** @type {number} */ count) => (count === 0 ? 0 : Math.max(2, (98 * count) / peak));
  const at = (/** @type {number} */ bar) => time(1000 * (start + bar * width));
  const columns = bars.map(([allowed, refused], x) => {
    const [low, high] = [height(allowed), height(refused)];
    return svg(
      "g",
      {},
      svg("title", {}, `${at(x)}: ${number(allowed)} allowed, ${number(refused)} refused`),
      svg("rect", { class: "slot", x, y: 0, width: 1, height: 100 }),
      svg("rect", { class: "good", x: x + 0.12, y: 100 - low, width: 0.76, height: low }),
      svg("rect", { class: "bad", x: x + 0.12, y: 100 - low - high, width: 0.76, height: high }),
    );
  });
  const caption = `Requests per ${duration(width)}, at most ${number(peak)}`;
  const keys = [el("span", { class: "key good" }, "Allowed"), el("span", { class: "key bad" }, "Refused")];
  return el(
    "figure",
    {},
    el("figcaption", {}, caption, el("span", {}, ...keys)),
    svg("svg", { viewBox: `0 0 ${bars.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": caption }, ...columns),
    el("div", { class: "axis" }, ...[0, bars.length / 2, bars.length].map((bar) => el("span", {}, at(bar)))),
  );
}
