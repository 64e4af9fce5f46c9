// Part of `cargo test --test openclaw`.
//
// Prints, for each configuration file that is named, OpenClaw's own answer: null if it refuses the
// file, and otherwise the tools that work for each agent.

import console from "node:console";
import { resolve } from "node:path";
import process from "node:process";

import { createOpenClawCodingTools } from "openclaw/plugin-sdk/agent-harness";
import { listAgentIds } from "openclaw/plugin-sdk/agent-runtime";
import { readConfigFileSnapshotForWrite } from "openclaw/plugin-sdk/config-mutation";
import { setRuntimeConfigSnapshot } from "openclaw/plugin-sdk/runtime-config-snapshot";
import { resolveSandboxRuntimeStatus } from "openclaw/plugin-sdk/sandbox";

async function toolsOf(config, agentId) {
  // Outside the main session, the sandbox mode `non-main` applies.
  const caller = { agentId, sessionKey: `agent:${agentId}:other` };
  const { sandboxed, toolPolicy } = resolveSandboxRuntimeStatus({ cfg: config, ...caller });
  const workspaceDir = process.cwd();
  const folders = { workspaceDir, agentWorkspaceDir: workspaceDir, containerWorkdir: "/workspace" };
  const sandbox = { enabled: sandboxed, tools: toolPolicy, fsBridge: {}, docker: {}, ...folders };
  const tools = createOpenClawCodingTools({ config, sandbox, workspaceDir, ...caller });
  const refusals = await Promise.all(tools.map(isSwitchedOff));
  return tools.filter((_, index) => !refusals[index]).map((tool) => tool.name);
}

/** OpenClaw offers these two tools even if a setting makes them refuse every call. */
async function isSwitchedOff(tool) {
  const call = { exec: { command: "true" }, browser: { action: "profiles", target: "host" } }[tool.name];
  const failure = await (call && tool.execute("call", call).then(() => "", String));
  return /security=deny|browser control (is )?disabled/i.test(failure ?? "");
}

const answers = [];
for (const path of process.argv.slice(2)) {
  process.env.OPENCLAW_CONFIG_PATH = resolve(path);
  const { valid, config } = (await readConfigFileSnapshotForWrite()).snapshot;
  setRuntimeConfigSnapshot(config);
  const agents = {};
  for (const id of valid ? listAgentIds(config) : []) {
    agents[id] = await toolsOf(config, id);
  }
  answers.push(valid ? agents : null);
}
console.log(`\n${JSON.stringify(answers)}`);
process.exit();
