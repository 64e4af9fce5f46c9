// Finds the calls, other than `exec`, that run a program with the gateway's rights or change its settings.

import { type Caller, checkAgent, runsOnlyAs } from "./credentials.js";
import type { Settings } from "./settings.js";

/** The fields of a scheduled job that say what program it runs. */
const COMMAND_FIELDS = ["command", "argv", "cwd"];

/** The kinds of schedule and payload that run a program. */
const COMMAND_KINDS = ["stream", "on-exit", "command"];

/** Throws if the call would give the agent the gateway's rights, and the operator has not allowed that. */
export async function checkHostAccess(
  toolName: string,
  params: Record<string, unknown>,
  caller: Caller,
  { mayUseHost }: Settings,
): Promise<void> {
  const runs = runsProgram(toolName, params);
  if (!runs && !changesGateway(toolName, params)) {
    return;
  }
  await checkAgent(caller, runs ? "exec" : undefined);
  if (!mayUseHost && !(await runsOnlyAs(caller.agentId))) {
    const effect = runs ? "runs a program on the gateway's host" : "can change the gateway";
    throw new Error(
      `Egret's plugin refused this call: it ${effect}, so it could act as any other agent. ` +
        "Retrying will not help. The operator could trust this agent by adding it to " +
        "plugins.entries.egret.config.hostCommands.",
    );
  }
}

function runsProgram(toolName: string, params: Record<string, unknown>): boolean {
  switch (toolName) {
    case "automations":
    case "cron":
      return hasCommand(params);
    case "terminal":
      return !isOneOf(params.action, ["list", "read", "resize", "close"]);
    case "sessions_spawn":
      return isOneOf(params.runtime, ["acp"]);
    default:
      return false;
  }
}

function changesGateway(toolName: string, { action }: Record<string, unknown>): boolean {
  return toolName === "openclaw" || (toolName === "plugins" && !isOneOf(action, ["list", "inspect", "search"]));
}

/** OpenClaw assembles a job from nested, flat and misspelt fields, so this looks at every depth. */
function hasCommand(value: unknown): boolean {
  if (typeof value !== "object" || value === null) {
    return false;
  }
  return Object.entries(value).some(
    ([name, inner]: [string, unknown]) =>
      (isOneOf(name, COMMAND_FIELDS) && !isEmpty(inner)) ||
      (isOneOf(name, ["kind", "schedulekind"]) && isOneOf(inner, COMMAND_KINDS)) ||
      hasCommand(inner),
  );
}

/** Some models send every optional field. */
function isEmpty(value: unknown): boolean {
  return value === undefined || value === null || value === "" || (Array.isArray(value) && value.length === 0);
}

function isOneOf(value: unknown, names: string[]): boolean {
  return typeof value === "string" && names.includes(value.trim().toLowerCase());
}
