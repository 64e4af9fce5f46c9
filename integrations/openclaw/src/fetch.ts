// A `web_fetch` that takes the place of OpenClaw's, and uses the calling agent's credential.

import type { AnyAgentTool, OpenClawConfig } from "openclaw/plugin-sdk/plugin-entry";
import { wrapWebContent } from "openclaw/plugin-sdk/security-runtime";
import { fetchWithSsrFGuard } from "openclaw/plugin-sdk/ssrf-runtime";
import { jsonResult } from "openclaw/plugin-sdk/tool-results";

import { type Caller, proxyFor } from "./credentials.js";
import { noteOwnCall } from "./own-calls.js";
import { type ExtractMode, readPage } from "./page.js";
import { callApi, portOf } from "./proxy.js";

type FetchSettings = NonNullable<NonNullable<NonNullable<OpenClawConfig["tools"]>["web"]>["fetch"]>;

interface Parameters {
  url: string;
  extractMode?: ExtractMode;
  maxChars?: number;
}

/** An entry of `GET /denials`. */
interface Denial {
  id: string;
  host?: string;
  port?: number;
  reason: string;
  why: string;
  remedy: string;
}

/** The defaults of OpenClaw's own tool. */
const DEFAULTS = { maxChars: 20_000, maxResponseBytes: 750_000, timeoutSeconds: 30 };

const MAX_ERROR_CHARS = 4000;

/** How undici reports that the proxy refused a tunnel. */
const TUNNEL_REFUSED = /Proxy response \((\d+)\)/;

export function createFetchTool(caller: Caller, settings: FetchSettings): AnyAgentTool {
  return {
    name: "web_fetch",
    label: "Web Fetch",
    description: "Fetch an HTTP(S) URL, and return its content as markdown or text.",
    resultContentSource: "network",
    parameters: {
      type: "object",
      required: ["url"],
      properties: {
        url: { type: "string", description: "The HTTP(S) URL." },
        extractMode: { type: "string", enum: ["markdown", "text"] },
        maxChars: { type: "integer", minimum: 100, description: "The most characters to return." },
      },
    },
    prepareBeforeToolCallParams: (parameters, { toolCallId }) => {
      noteOwnCall(caller, toolCallId, parameters);
      return parameters;
    },
    execute: async (_id, parameters, signal) =>
      jsonResult(await fetchPage(caller, settings, parameters as Parameters, signal)),
  };
}

async function fetchPage(
  caller: Caller,
  settings: FetchSettings,
  { url, extractMode = "markdown", maxChars }: Parameters,
  signal: AbortSignal | undefined,
): Promise<object> {
  const { response, finalUrl, release } = await send(await proxyFor(caller, "web"), url, settings, signal);
  try {
    const maxBytes = settings.maxResponseBytes ?? DEFAULTS.maxResponseBytes;
    const page = await readPage(response, extractMode, maxBytes);
    const { status } = response;
    if (!response.ok) {
      // If Egret refused a request inside the tunnel, the page is its explanation.
      const detail = wrapWebContent(page.text.slice(0, MAX_ERROR_CHARS), "web_fetch");
      throw new Error(`Web fetch failed (${status.toString()}): ${detail}`);
    }
    const limit = Math.min(
      maxChars ?? settings.maxChars ?? DEFAULTS.maxChars,
      settings.maxCharsCap ?? DEFAULTS.maxChars,
    );
    return {
      url,
      finalUrl,
      status,
      externalContent: { untrusted: true, source: "web_fetch", wrapped: true },
      truncated: page.truncated || page.text.length > limit,
      text: wrapWebContent(page.text.slice(0, limit), "web_fetch"),
    };
  } finally {
    await release();
  }
}

/** OpenClaw's guard follows the redirects, and every hop goes through `proxy`. */
async function send(
  proxy: URL,
  url: string,
  settings: FetchSettings,
  signal: AbortSignal | undefined,
): ReturnType<typeof fetchWithSsrFGuard> {
  const headers = new Headers(settings.headers);
  headers.set("accept", "text/markdown, text/html;q=0.9, */*;q=0.1");
  headers.set("user-agent", settings.userAgent ?? "Mozilla/5.0 (compatible; OpenClaw)");
  let hop: URL | undefined;
  return fetchWithSsrFGuard({
    url,
    init: { headers },
    signal,
    timeoutMs: (settings.timeoutSeconds ?? DEFAULTS.timeoutSeconds) * 1000,
    maxRedirects: settings.maxRedirects,
    policy: settings.ssrfPolicy,
    mode: "trusted_explicit_proxy",
    resolveDispatcherPolicy: (next) => {
      hop = next;
      return { mode: "explicit-proxy", proxyUrl: proxy.href, allowPrivateProxy: true };
    },
  }).catch(async (error: unknown) => {
    const status = refusedTunnelStatus(error);
    throw hop && status ? new Error(await explain(proxy, hop, status)) : error;
  });
}

function refusedTunnelStatus(error: unknown): string | undefined {
  if (!(error instanceof Error)) {
    return undefined;
  }
  return TUNNEL_REFUSED.exec(error.message)?.[1] ?? refusedTunnelStatus(error.cause);
}

async function explain(proxy: URL, url: URL, status: string): Promise<string> {
  const { denials } = await callApi<{ denials: Denial[] }>(proxy, "/denials");
  const bare = (host: string): string => host.replace(/^\[|\]$|\.$/g, "");
  const denial = denials.find(
    ({ host = "", port }) => bare(host) === bare(url.hostname) && port === portOf(url),
  );
  // With 502 and 504, Egret allowed the host and could not connect to it.
  if (!denial || status === "502" || status === "504") {
    return `Egret could not open a connection to ${url.host} (status ${status}).`;
  }
  const { why, reason, remedy, id } = denial;
  return `Egret refused ${url.host}: ${why} (${reason}). ${remedy} Request id: ${id}`;
}
