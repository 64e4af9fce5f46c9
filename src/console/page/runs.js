// The launches of `egret run`.

import { call, describeError, get, path } from "./api.js";
import { confirmButton, openDialog, report } from "./dialogs.js";
import { el, factList, labelChips, table, viewLink } from "./dom.js";
import { callerName, partialNote, time } from "./format.js";
import { may } from "./session.js";

/** @returns {View} */
export function runs() {
  /** @type {Column<Run>[]} */
  const columns = [
    ["Started", (run) => time(run.started), "muted"],
    ["Run", (run) => el("button", { class: "link", click: () => showRun(run) }, run.id), "mono"],
    ["Agent", callerName, "name"],
    ["Labels", (run) => labelChips(run.labels), "wrapped half"],
    ["Folder", (run) => run.workdir, "wrapped half mono"],
    ["State", state],
  ];
  if (may("approve")) columns.push(["Action", (run) => !run.ended && !run.stoppedBy && stopButton(run)]);
  const launches = table({ title: "Running and recent launches", empty: "Nothing was launched with `egret run` yet.", keyOf: (run) => run.id, columns });
  return {
    title: "Runs",
    nodes: [el("h1", {}, "Runs"), launches.card],
    async update() {
      launches.show((await get("runs")).runs);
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
  const stop = () => report(call("POST", path`runs/${id}/stop`), `Stopped ${id}.`);
  return confirmButton("Stop", id, "The launch loses its network at once, and its command is ended.", stop);
}

/** @param {Run} run */
async function showRun({ id, by, host, program, changedFiles }) {
  /** @type {{lines: [string, string][], partial: string[]}} */
  const { lines, partial } = await get(path`runs/${id}`).catch((error) => ({ lines: [["error", describeError(error)]], partial: [] }));
  const files = changedFiles.paths.map((file) => el("p", {}, file));
  const facts = factList([["launched by", `${by} on ${host}`], ["program", program], ...lines, ["files", files]]);
  openDialog(id, el("p", { class: "banner held" }, partialNote(partial)), facts, el("p", {}, viewLink("activity", { run: id }, "Show its decisions")));
}
