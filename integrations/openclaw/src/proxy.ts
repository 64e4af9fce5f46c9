// Talks to Egret as a proxy client. OpenClaw's own HTTP clients cannot do this: they always present
// the gateway's credential, and they discard the body of a refused CONNECT, which holds the reason.

import { once } from "node:events";
import { ClientRequest, type IncomingMessage } from "node:http";
import { connect as connectTcp, type Socket } from "node:net";
import { text } from "node:stream/consumers";
import { connect as connectTls } from "node:tls";

const API = "http://egret.internal";

/** OpenClaw gives a hook 15 seconds, and its own message would not name Egret. */
const TIMEOUT_MS = 10_000;

/** Egret said no. The message is Egret's explanation, which is written for the model. */
export class Refusal extends Error {
  constructor(
    readonly status: number | undefined,
    explanation: string,
  ) {
    super(explanation.trim());
  }
}

/** The proxy URL of this process. OpenClaw's `proxy.proxyUrl` and `egret run` both set the variable. */
export function gatewayProxy(): URL {
  const url = URL.parse(process.env.HTTPS_PROXY ?? "");
  if (!url) {
    throw new Error(
      "This gateway has no proxy. The operator must start it with `egret run`, or set proxy.proxyUrl.",
    );
  }
  return url;
}

/** Calls Egret's agent API with the credential in `proxy`. A body makes the call a POST. */
export async function callApi<T>(proxy: URL, path: string, body?: object): Promise<T> {
  const request = startRequest(proxy, body ? "POST" : "GET", API + path, "egret.internal");
  request.end(body && JSON.stringify(body));
  const [response] = (await answer(proxy, request, "response")) as [IncomingMessage];
  const content = await text(response);
  if (response.statusCode !== 200 && response.statusCode !== 201) {
    throw new Refusal(response.statusCode, content);
  }
  return JSON.parse(content) as T;
}

/** Asks for a tunnel to the host of `url`, and sends nothing through it. Egret records its verdict. */
export async function checkHost(proxy: URL, url: URL): Promise<void> {
  const target = `${url.hostname}:${portOf(url).toString()}`;
  const request = startRequest(proxy, "CONNECT", target, target).end();
  const [response, socket, start] = (await answer(proxy, request, "connect")) as [
    IncomingMessage,
    Socket,
    Buffer,
  ];
  socket.end();
  if (response.statusCode !== 200) {
    socket.unshift(start);
    throw new Refusal(response.statusCode, await text(socket));
  }
  socket.destroy();
}

export function portOf(url: URL): number {
  return Number(url.port || (url.protocol === "https:" ? 443 : 80));
}

// OpenClaw patches `http.request` to use the gateway's proxy, so this uses the class behind it.
function startRequest(proxy: URL, method: string, path: string, host: string): ClientRequest {
  const headers: Record<string, string> = { host, connection: "close" };
  if (proxy.password) {
    const pair = decodeURIComponent(`${proxy.username}:${proxy.password}`);
    headers["proxy-authorization"] = `Basic ${Buffer.from(pair).toString("base64")}`;
  }
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  return new ClientRequest({ method, path, headers, signal, createConnection: () => dial(proxy) });
}

function dial(proxy: URL): Socket {
  const address = { host: proxy.hostname.replace(/^\[|\]$/g, ""), port: portOf(proxy) };
  return proxy.protocol === "https:" ? connectTls(address) : connectTcp(address);
}

async function answer(proxy: URL, request: ClientRequest, event: string): Promise<unknown[]> {
  try {
    return (await once(request, event)) as unknown[];
  } catch (cause) {
    const message = `Egret does not answer at ${proxy.host}, so nothing was done (${String(cause)}).`;
    throw new Error(message, { cause });
  }
}
