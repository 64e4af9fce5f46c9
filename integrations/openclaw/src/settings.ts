// What the plugin needs to know of OpenClaw's settings, for one agent.

import type { OpenClawPluginApi } from "openclaw/plugin-sdk/plugin-entry";

export interface Settings {
  /** Whether the plugin's `web_fetch` has taken the place of OpenClaw's. */
  ownsFetch: boolean;
  /** Whether `hostCommands` lets the agent run commands outside OpenClaw's sandbox. */
  mayUseHost: boolean;
  /** Whether OpenClaw matches the agent's commands against a list, which a changed command would miss. */
  hasCommandList: boolean;
}

export function settingsOf(api: OpenClawPluginApi, agentId: string | undefined): Settings {
  const { agents, tools } = api.runtime.config.current();
  const { hostCommands = [] } = (api.pluginConfig ?? {}) as { hostCommands?: string[] };
  const isAgent = (name: string): boolean => name.toLowerCase() === agentId;
  const own = Object.entries(agents?.entries ?? {}).find(([id]) => isAgent(id))?.[1].tools?.exec;
  const mode = own?.mode ?? own?.security ?? tools?.exec?.mode ?? tools?.exec?.security ?? "full";
  return {
    ownsFetch: tools?.web?.fetch?.enabled === false,
    mayUseHost: hostCommands.some(isAgent),
    hasCommandList: mode !== "full",
  };
}
