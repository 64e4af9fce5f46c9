// The live tokens.

import { cachedGet, call, path } from "./api.js";
import { confirmButton, report } from "./dialogs.js";
import { el, labelChips, table, viewLink } from "./dom.js";
import { callerName, time } from "./format.js";
import { pager } from "./paging.js";
import { may } from "./session.js";

/** @returns {View} */
export function tokens() {
  const list = tokenList("");
  return { title: "Tokens", nodes: [el("h1", {}, "Tokens"), list.card], update: () => list.update().then(() => false) };
}

/** @param {string} agent If empty, every agent's tokens are listed. */
export function tokenList(agent) {
  const [pages, getPage] = [pager("Previous", "Next"), cachedGet("tokens", 3)];
  /** @type {Column<Token>[]} */
  const columns = [
    ["Id", ({ id }) => (may("read") ? viewLink("job", { id }, id) : id), "mono"],
    ["For", (token) => [el("p", {}, holder(token)), ...labelChips(token.labels)], "wrapped"],
    ["Expires", ({ expires }) => (expires ? time(expires) : "never"), "muted"],
  ];
  if (may("revokeTokens")) columns.push(["Action", revokeButton, "number"]);
  const live = table({ title: "Live tokens", empty: "No active tokens.", keyOf: (token) => token.id, columns, controls: pages.node });
  return {
    card: live.card,
    async update() {
      const page = await getPage({ agent, cursor: pages.cursor() });
      live.show(page.tokens, pages.label());
      pages.setNext(page.next);
    },
  };
}

/** @param {Token} token */
function holder(token) {
  return [callerName(token), token.tool, token.parent && `a sub-agent of ${token.parent}`].filter(Boolean).join(", ");
}

/** @param {Token} token */
export function revokeButton({ id }) {
  const consequence = "The token and its sub-agents are revoked permanently, and their connections close.";
  return confirmButton("Revoke", id, consequence, () => report(call("DELETE", path`tokens/${id}`), `Revoked ${id}.`));
}
