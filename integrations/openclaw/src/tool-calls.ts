// Asks Egret before every tool call.

import { checkCommand } from "./commands.js";
import { type Caller, proxyFor, type Tool } from "./credentials.js";
import { checkHost } from "./proxy.js";
import type { Settings } from "./settings.js";

export interface ToolCall {
  toolName: string;
  toolKind?: string;
  params: Record<string, unknown>;
}

/** Bounds the verdicts that one call can ask for. */
const MAX_HOSTS = 20;

/** Throws if the call may not go ahead. Returns the call's new parameters, if they change. */
export async function checkToolCall(
  { toolName, toolKind, params }: ToolCall,
  caller: Caller,
  settings: Settings,
): Promise<Record<string, unknown> | undefined> {
  // Code Mode's tool has the name `exec` too. It runs no command, and the tools that it calls come
  // through here.
  switch (toolKind === "code_mode_exec" ? toolKind : toolName) {
    case "web_fetch":
      if (!settings.ownsFetch) {
        throw new Error(
          "OpenClaw's own web_fetch cannot carry this agent's identity. The operator must set " +
            "tools.web.fetch.enabled to false, so that Egret's plugin takes its place.",
        );
      }
      return undefined;
    case "exec": {
      const prefix = await checkCommand(caller, settings);
      const { command } = params;
      return prefix && typeof command === "string" ? { ...params, command: prefix + command } : undefined;
    }
    case "web_search":
      await proxyFor(caller, "web");
      return undefined;
    case "browser":
      await checkUrls(caller, "browser", webUrls([params.targetUrl, params.url]));
      return undefined;
    case "view_image":
    case "pdf": {
      const urls = webUrls(Object.values(params).flat());
      await checkUrls(caller, urls.length > 0 ? "web" : undefined, urls);
      return undefined;
    }
    default:
      await proxyFor(caller);
      return undefined;
  }
}

/** These tools send their bytes as the gateway, so the agent's own verdict comes first. */
async function checkUrls(caller: Caller, tool: Tool | undefined, urls: URL[]): Promise<void> {
  const proxy = await proxyFor(caller, tool);
  const byOrigin = new Map(urls.map((url) => [url.origin, url]));
  if (byOrigin.size > MAX_HOSTS) {
    throw new Error(`Egret's plugin takes at most ${MAX_HOSTS.toString()} hosts in one call.`);
  }
  await Promise.all([...byOrigin.values()].map((url) => checkHost(proxy, url)));
}

/** OpenClaw strips spaces, an `@` and a `MEDIA:` tag from the start of a reference. */
function webUrls(values: unknown[]): URL[] {
  return values
    .filter((value) => typeof value === "string")
    .map((value) => URL.parse(value.replace(/^(\s|@|MEDIA\s*:)+/i, "").trim()))
    .filter((url): url is URL => url?.protocol === "http:" || url?.protocol === "https:");
}
