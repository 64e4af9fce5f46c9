// Turns a response into text for the model.

export type ExtractMode = "markdown" | "text";

export interface Page {
  text: string;
  /** Whether the body was longer than the limit. */
  truncated: boolean;
}

export async function readPage(response: Response, extractMode: ExtractMode, maxBytes: number): Promise<Page> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > maxBytes) {
      break;
    }
  }
  const truncated = size > maxBytes;
  const contentType = response.headers.get("content-type") ?? "";
  const body = decode(Buffer.concat(chunks).subarray(0, maxBytes), contentType);
  if (!/^\s*(text\/html|application\/xhtml\+xml)/i.test(contentType)) {
    return { text: body, truncated };
  }
  // OpenClaw does not promise to keep this module. It is loaded here so that losing it fails a
  // fetch, and does not unload the plugin's checks.
  const { extractBasicHtmlContent } = await import("openclaw/plugin-sdk/web-content-extractor");
  const content = await extractBasicHtmlContent({ html: body, extractMode });
  return { text: [content?.title, content?.text].filter(Boolean).join("\n\n"), truncated };
}

/** Uses the charset in the header, or else in a `<meta>` tag. An unknown one is read as UTF-8. */
function decode(bytes: Buffer, contentType: string): string {
  const declared = /charset=["']?([\w-]+)/i;
  const [, charset] = declared.exec(contentType) ?? declared.exec(bytes.toString("latin1", 0, 1024)) ?? [];
  try {
    return new TextDecoder(charset).decode(bytes);
  } catch {
    return bytes.toString();
  }
}
