// The launches of `egret run`.

import { call, describeError } from "./api.js";
import { confirmButton, openDialog, runAction } from "./dialogs.js";
import { el, table } from "./dom.js";
import { callerName, labelText, time } from "./format.js";

/** @returns {View} */
export function runs() {
  /** @type {Column<Run>[]} */
  const columns = [
    ["Started", (run) => time(run.started), "muted"],
    ["Run", (run) => el("button", { class: "link", click: () => showRun(run) }, run.id), "mono"],
    ["Agent", callerName, "name"],
    ["Labels", (run) => labelText(run.labels), "wrapped mono"],
    ["Folder", (run) => run.workdir, "wrapped mono"],
    ["State", state],
    ["Action", (run) => !run.ended && !run.stoppedBy && stopButton(run)],
  ];
  const launches = table({ title: "Running and recent launches", empty: "Nothing was launched with `egret run` yet.", keyOf: (run) => run.id, columns });
  return {
    title: "Runs",
    nodes: [el("h1", {}, "Runs"), launches.card],
    async update() {
      launches.show(await call("GET", "runs", {}));
      return false;
    },
  };
}

/** @param {Run} run */
function state({ state, status, changedFiles }) {
  const text = status === undefined ? state : `${state} (${status})`;
  return [state === "running" ? el("span", { class: "pill good" }, text) : text, changedFiles.count > 0 && el("span", { class: "pill bad" }, "Review files")];
}

/** @param {Run} run */
function stopButton({ id }) {
  return confirmButton("Stop", id, "The launch loses its network at once, and its command is ended.", () => runAction("stop-run", { id }, `Stopped ${id}.`));
}

/** @param {Run} run */
async function showRun({ id, by, host, program, changedFiles }) {
  /** @type {[string, string][]} */
  const lines = await call("GET", "run", { id }).catch((error) => [["error", describeError(error)]]);
  const facts = [["launched by", `${by} on ${host}`], ["program", program || ""], ...lines, ...changedFiles.paths.map((path) => ["", path])];
  const terms = facts.flatMap(([name, value]) => [el("dt", { class: "muted" }, name), el("dd", { class: "mono" }, value)]);
  openDialog(id, el("dl", {}, ...terms), el("p", {}, el("a", { href: `#activity?${new URLSearchParams({ run: id })}` }, "Show its decisions")));
}
