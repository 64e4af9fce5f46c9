// The buttons that move through the pages of a list.

import { el } from "./dom.js";

/**
 * @param {string} back The label of the button that leads to the first page.
 * @param {string} forward
 */
export function pager(back, forward) {
  /** @type {string[]} */
  const cursors = [];
  /** @type {string | null} */
  let next = null;
  const turn = (/** @type {() => unknown} */ move) => () => {
    move();
    next = null;
    dispatchEvent(new Event("changed"));
  };
  const buttons = [el("button", { click: turn(() => cursors.pop()) }, back), el("button", { click: turn(() => next && cursors.push(next)) }, forward)];
  const node = el("div", { class: "actions", hidden: true }, ...buttons);
  return {
    node,
    /** The cursor of the present page, which is empty for the first. */
    cursor: () => cursors[cursors.length - 1] || "",
    label: () => (cursors.length ? `Page ${cursors.length + 1}` : ""),
    reset: () => void cursors.splice(0),
    /** @param {string | null} cursor That of the following page, if there is one. */
    setNext(cursor) {
      next = cursor;
      [buttons[0].disabled, buttons[1].disabled] = [cursors.length === 0, !next];
      node.hidden = cursors.length === 0 && !next;
    },
  };
}
