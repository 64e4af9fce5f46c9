// Egret's plugin for OpenClaw. docs/reference/openclaw.md says what it covers.

import { definePluginEntry } from "openclaw/plugin-sdk/plugin-entry";

import { commandEnvironment } from "./commands.js";
import { createFetchTool } from "./fetch.js";
import { settingsOf } from "./settings.js";
import { checkToolCall } from "./tool-calls.js";

/** The last hook to rewrite a call wins, and OpenClaw runs the lowest priority last. */
const LAST = { priority: -1000 };

export default definePluginEntry({
  id: "egret",
  name: "Egret",
  description: "Sends each agent's traffic to Egret under that agent's own identity",
  register(api) {
    // OpenClaw lets a plugin use the name of a built-in tool only while that tool is off.
    api.registerTool(
      (context) => {
        const settings = (context.runtimeConfig ?? context.config)?.tools?.web?.fetch;
        return settings?.enabled === false ? createFetchTool(context, settings) : null;
      },
      { name: "web_fetch" },
    );
    api.on("resolve_exec_env", ({ host }, caller) =>
      commandEnvironment(caller, host, settingsOf(api, caller.agentId)),
    );
    api.on(
      "before_tool_call",
      async (call, caller) => {
        try {
          const params = await checkToolCall(call, caller, settingsOf(api, caller.agentId));
          return params && { params };
        } catch (error) {
          return { block: true, blockReason: error instanceof Error ? error.message : String(error) };
        }
      },
      LAST,
    );
  },
});
