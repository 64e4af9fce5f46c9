// Asks Egret before every tool call.

import { checkCommand } from "./commands.js";
import { type Caller, checkAgent, proxyFor, type Tool } from "./credentials.js";
import { checkHostAccess } from "./host-access.js";
import { takeOwnCall } from "./own-calls.js";
import { checkHost } from "./proxy.js";
import type { Settings } from "./settings.js";
import { mediaUrls, webUrls } from "./urls.js";

export interface ToolCall {
  toolName: string;
  toolKind?: string;
  toolCallId?: string;
  params: Record<string, unknown>;
}

/** Bounds the verdicts that one call can ask for. */
const MAX_HOSTS = 20;

/** Throws if the call may not go ahead. Returns the call's new parameters, if they change. */
export async function checkToolCall(
  call: ToolCall,
  caller: Caller,
  settings: Settings,
): Promise<Record<string, unknown> | undefined> {
  const { toolName, toolKind, params } = call;
  // Code Mode's tool has the name `exec` too. It runs no command, and the tools that it calls come
  // through here.
  switch (toolKind === "code_mode_exec" ? toolKind : toolName) {
    case "web_fetch":
      await checkFetch(call, caller, settings);
      return undefined;
    case "exec": {
      const prefix = await checkCommand(caller, settings);
      const { command } = params;
      return prefix && typeof command === "string" ? { ...params, command: prefix + command } : undefined;
    }
    case "web_search":
      await checkAgent(caller, "web");
      return undefined;
    case "browser":
      await checkAgent(caller, "browser");
      await checkUrls(caller, "browser", webUrls([params.targetUrl, params.url]));
      return undefined;
    case "view_image":
    case "pdf":
    case "image_generate":
    case "video_generate":
    case "music_generate":
    case "message":
      await checkAgent(caller);
      await checkUrls(caller, "web", mediaUrls(params));
      return undefined;
    default:
      await checkAgent(caller);
      await checkHostAccess(toolName, params, caller, settings);
      return undefined;
  }
}

/** Another runtime, such as Claude Code, reports its own fetches under the name `web_fetch` too. */
async function checkFetch({ toolCallId, params }: ToolCall, caller: Caller, settings: Settings): Promise<void> {
  const isOwn = takeOwnCall(caller, toolCallId, params);
  if (!settings.ownsFetch) {
    throw new Error(
      "OpenClaw's own web_fetch cannot carry this agent's identity. The operator must set " +
        "tools.web.fetch.enabled to false, so that Egret's plugin takes its place.",
    );
  }
  await checkAgent(caller, "web");
  if (isOwn) {
    return;
  }
  const urls = webUrls([params.url]);
  if (urls.length === 0) {
    throw new Error("Egret's plugin refused this fetch: `url` must be an http:// or https:// URL.");
  }
  await checkUrls(caller, "web", urls);
}

/** These tools send their bytes as the gateway, so the agent's own verdict comes first. */
async function checkUrls(caller: Caller, tool: Tool, urls: URL[]): Promise<void> {
  const byOrigin = new Map(urls.map((url) => [url.origin, url]));
  if (byOrigin.size > MAX_HOSTS) {
    throw new Error(`Egret's plugin takes at most ${MAX_HOSTS.toString()} hosts in one call.`);
  }
  if (byOrigin.size > 0) {
    const proxy = await proxyFor(caller, tool);
    await Promise.all([...byOrigin.values()].map((url) => checkHost(proxy, url)));
  }
}
