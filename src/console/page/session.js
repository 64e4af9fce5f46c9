// Who is signed in, and which controls their role gets. The API enforces the roles itself.

import { ApiError, get, storedKey } from "./api.js";
import { el } from "./dom.js";

const ROLES = {
  read: ["review", "approve", "admin"],
  approve: ["approve", "admin"],
  revokeTokens: ["mint", "approve", "admin"],
  admin: ["admin"],
};

/** @type {Principal | null} */
let principal = null;

/** @param {keyof ROLES} action */
export function may(action) {
  return principal !== null && ROLES[action].includes(principal.role);
}

/** Moves the secret of a login link out of the address bar, into storage that only this origin can read. */
export function takeLoginLink() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("login");
  if (secret) {
    signOut();
    localStorage.setItem("login", secret);
    history.replaceState(null, "", "#activity");
  }
}

/** Resolves to null if no key has been entered. */
export async function currentPrincipal() {
  if (!principal && storedKey()) await get("me").then((me) => (principal = me));
  return principal;
}

export function signOut() {
  principal = null;
  sessionStorage.removeItem("key");
  localStorage.removeItem("login");
}

/**
 * Whether `error` means that the key must not be sent again.
 * @param {unknown} error
 */
export function isKeyRefused(error) {
  return error instanceof ApiError && (error.status === 401 || error.status === 429);
}

/**
 * @param {string} problem Why the last key was refused.
 * @returns {View}
 */
export function signIn(problem) {
  const key = el("input", { type: "password", name: "key", required: true, autocomplete: "current-password" });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    sessionStorage.setItem("key", key.value.trim());
    dispatchEvent(new Event("hashchange"));
  };
  const code = (/** @type {string} */ text) => el("code", {}, text);
  const form = el(
    "form",
    { class: "card sign-in", submit },
    el("h1", {}, "Sign in"),
    el("p", { class: "banner", role: "alert" }, problem),
    // A password manager files the key under this name.
    el("input", { hidden: true, autocomplete: "username", value: "API key" }),
    el("label", {}, "API key", key),
    el("button", { class: "primary" }, "Sign in"),
    el("p", { class: "muted" }, "A key comes from ", code("egret api-key create"), ". Or open the link that ", code("egret console"), " printed."),
  );
  return { title: "Sign in", nodes: [form], update: async () => false };
}
