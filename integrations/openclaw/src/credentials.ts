// Obtains each agent's credential from Egret, and keeps it in memory.

import { callApi, gatewayProxy, Refusal } from "./proxy.js";

export type Tool = "web" | "browser" | "exec";

/** The fields that OpenClaw gives to every hook and tool. */
export interface Caller {
  agentId?: string;
  sessionKey?: string;
}

/** The fields of `GET /policy` that the plugin reads. */
interface Policy {
  agent: string;
  tools: string[];
  actsFor?: string[];
}

interface Credential {
  proxy: Promise<URL>;
  renewAt: number;
}

const SESSION_LABEL = "openclaw.session";

/** Egret takes 256 bytes in a label. */
const MAX_LABEL_BYTES = 256;

/** Egret limits the number of live tokens, so only a command, which may run long, gets a long life. */
const LIFETIME_MINUTES = { command: 120, other: 10 };

const credentials = new Map<string, Credential>();

/**
 * Throws if the agent is suspended, if it lacks `tool`, or if Egret is not there. This uses one token
 * for all of the agent's sessions, because Egret limits the number of live tokens.
 */
export async function checkAgent({ agentId }: Caller, tool?: Tool): Promise<void> {
  await checkedProxy({ agentId }, undefined, tool);
}

/** The proxy URL for the traffic of one session and tool. It throws when `checkAgent` would. */
export function proxyFor(caller: Caller, tool: Tool): Promise<URL> {
  return checkedProxy(caller, tool, tool);
}

/** Gets a credential that is bound to `tool`, and asks Egret whether it still works and has `needed`. */
async function checkedProxy(
  { agentId, sessionKey: session }: Caller,
  tool: Tool | undefined,
  needed: Tool | undefined,
): Promise<URL> {
  if (!agentId) {
    throw new Error("OpenClaw did not say which agent made this call, so Egret cannot judge it.");
  }
  const key = JSON.stringify([gatewayProxy(), agentId, session, tool]);
  const attempt = async (): Promise<URL> => {
    try {
      const proxy = await cached(key, tool, (ttl) => obtain(agentId, session, tool, ttl));
      const { tools } = await callApi<Policy>(proxy, "/policy");
      if (needed && !tools.includes(needed)) {
        throw new Refusal(403, `Egret's policy does not give agent "${agentId}" the ${needed} tool.`);
      }
      return proxy;
    } catch (error) {
      if (error instanceof Refusal && error.status === 407) {
        credentials.delete(key);
      }
      throw error;
    }
  };
  // A token that was revoked is replaced, if Egret still gives one.
  const wasCached = credentials.has(key);
  return attempt().catch((error: unknown) => {
    if (wasCached && !credentials.has(key)) {
      return attempt();
    }
    throw error;
  });
}

/** Whether this process has no rights but those of `agentId`, as under `egret run --agent`. */
export async function runsOnlyAs(agentId: string | undefined): Promise<boolean> {
  const { agent, actsFor } = await callApi<Policy>(gatewayProxy(), "/policy");
  return agent === agentId && !actsFor;
}

function cached(
  key: string,
  tool: Tool | undefined,
  create: (ttl: string) => Promise<URL>,
): Promise<URL> {
  for (const [old, { renewAt }] of credentials) {
    if (renewAt <= Date.now()) {
      credentials.delete(old);
    }
  }
  let credential = credentials.get(key);
  if (!credential) {
    const minutes = LIFETIME_MINUTES[tool === "exec" ? "command" : "other"];
    const proxy = create(`${minutes.toString()}m`);
    proxy.catch(() => credentials.delete(key));
    credential = { proxy, renewAt: Date.now() + (minutes * 60_000) / 2 };
    credentials.set(key, credential);
  }
  return credential.proxy;
}

async function obtain(
  agent: string,
  session: string | undefined,
  tool: Tool | undefined,
  ttl: string,
): Promise<URL> {
  const proxy = gatewayProxy();
  if (await runsOnlyAs(agent)) {
    return proxy;
  }
  const labels = session ? { [SESSION_LABEL]: labelValue(session) } : {};
  const { token } = await callApi<{ token: string }>(proxy, "/sessions", { agent, tool, ttl, labels });
  proxy.username = agent;
  proxy.password = token;
  return proxy;
}

/** A session's key may hold a name that a stranger chose in a chat. */
function labelValue(session: string): string {
  const printable = session.replace(/\p{Cc}/gu, "?");
  const { read } = new TextEncoder().encodeInto(printable, new Uint8Array(MAX_LABEL_BYTES));
  return printable.slice(0, read);
}
