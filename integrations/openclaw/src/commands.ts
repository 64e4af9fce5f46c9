// Gives a command its agent's credential, and refuses one that could take the gateway's.
//
// OpenClaw calls `resolve_exec_env`, which learns where the command will run but cannot refuse it or
// set a proxy variable, and then `before_tool_call`, which can refuse and rewrite it.

import { type Caller, checkAgent, proxyFor, runsOnlyAs } from "./credentials.js";
import { gatewayProxy } from "./proxy.js";
import type { Settings } from "./settings.js";

type Host = "gateway" | "sandbox" | "node";

/** Carries the agent's proxy URL, so that the token is not in the command's text. */
const AGENT_PROXY = "EGRET_AGENT_PROXY";

/** Bounds the sessions whose call another plugin refused between the two hooks. */
const MAX_PENDING_SESSIONS = 1000;

/** For each session, the commands that are between the two hooks, and where any of them will run. */
const pending = new Map<string | undefined, { count: number; hosts: Set<Host> }>();

export async function commandEnvironment(
  caller: Caller,
  host: Host,
  { mayUseHost, hasCommandList }: Settings,
): Promise<Record<string, string>> {
  const { count, hosts } = pending.get(caller.sessionKey) ?? { count: 0, hosts: new Set<Host>() };
  if (pending.size >= MAX_PENDING_SESSIONS) {
    pending.clear();
  }
  pending.set(caller.sessionKey, { count: count + 1, hosts: hosts.add(host) });
  if (host !== "gateway" || !mayUseHost || hasCommandList) {
    return {};
  }
  try {
    await checkAgent(caller, "exec");
    return { [AGENT_PROXY]: (await proxyFor(caller, "exec")).href };
  } catch {
    // `checkCommand` asks again, and reports the failure.
    return {};
  }
}

/** Throws if the command may not run. Returns the text to put before the command. */
export async function checkCommand(caller: Caller, settings: Settings): Promise<string> {
  const hosts = takeHosts(caller);
  await checkAgent(caller, "exec");
  const isSandboxed = hosts.size === 1 && hosts.has("sandbox");
  if (isSandboxed || (await runsOnlyAs(caller.agentId))) {
    return "";
  }
  if (!settings.mayUseHost && hosts.size === 0) {
    throw new Error(
      "Egret's plugin refused this command, because OpenClaw did not say where it would run. That " +
        "happens if its workdir does not exist, in an SSH sandbox, and with the shell of the " +
        "claude-cli or codex runtime. Unless it is the workdir, retrying will not help. The operator " +
        "could use OpenClaw's Docker sandbox, or run this agent by itself with `egret run --agent`.",
    );
  }
  if (!settings.mayUseHost) {
    throw new Error(
      "Egret's plugin refused this command: outside OpenClaw's sandbox, it could act as any other " +
        "agent. Retrying will not help. The operator could sandbox this agent, or trust it by " +
        "adding it to plugins.entries.egret.config.hostCommands.",
    );
  }
  if (!hosts.has("gateway") || settings.hasCommandList) {
    return "";
  }
  await proxyFor(caller, "exec");
  return proxyExports();
}

/** If OpenClaw did not say where the command will run, the set is empty. */
function takeHosts({ sessionKey }: Caller): Set<Host> {
  const commands = pending.get(sessionKey);
  if (commands && --commands.count === 0) {
    pending.delete(sessionKey);
  }
  return commands?.hosts ?? new Set();
}

/** Replaces every variable that names the gateway's proxy. Without a credential, the shell exits. */
function proxyExports(): string {
  const gateway = gatewayProxy().href;
  const names = Object.entries(process.env)
    .filter(([name, value = ""]) => /^[a-z_]\w*$/i.test(name) && URL.parse(value)?.href === gateway)
    .map(([name]) => `${name}="\${${AGENT_PROXY}:?}"`);
  return `export ${names.join(" ")}\n`;
}
