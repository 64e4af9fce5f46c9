// Tells the calls of the plugin's `web_fetch` from those of another tool with that name. The hook's
// event does not say which tool will run, but OpenClaw lets that tool see the call just before.

import type { Caller } from "./credentials.js";

/** Bounds the calls that another plugin refused. One that is forgotten only gets a further check. */
const MAX_PENDING_CALLS = 1000;

const pending = new Set<string>();

export function noteOwnCall(caller: Caller, id: string | undefined, params: unknown): void {
  if (pending.size >= MAX_PENDING_CALLS) {
    pending.clear();
  }
  if (id) {
    pending.add(keyOf(caller, id, params));
  }
}

export function takeOwnCall(caller: Caller, id: string | undefined, params: unknown): boolean {
  return id !== undefined && pending.delete(keyOf(caller, id, params));
}

function keyOf({ agentId, sessionKey }: Caller, id: string, params: unknown): string {
  return JSON.stringify([agentId, sessionKey, id, params]);
}
