// Finds the URLs that a tool call would load.

/** The parameters that name a file. OpenClaw also takes them in snake case. */
const MEDIA_PARAMETER = /^(path|pdf|image|video|audio_?ref|media|media_?url|file_?path|file_?url)s?$/i;

/** Other text, such as a prompt or the link on a button, is not loaded. */
export function mediaUrls(params: Record<string, unknown>): URL[] {
  const attachments = [params.attachments].flat().filter((item) => typeof item === "object" && item !== null);
  return webUrls([
    ...mediaValues(params),
    ...attachments.flatMap((item) => [...mediaValues(item), "url" in item ? item.url : undefined]),
  ]);
}

function mediaValues(params: object): unknown[] {
  return Object.entries(params).flatMap(([name, value]: [string, unknown]) =>
    MEDIA_PARAMETER.test(name) ? value : [],
  );
}

/** OpenClaw strips spaces, an `@` and a `MEDIA:` tag from the start of a reference. */
export function webUrls(values: unknown[]): URL[] {
  return values
    .filter((value) => typeof value === "string")
    .map((value) => URL.parse(value.replace(/^(\s|@|MEDIA\s*:)+/i, "").trim()))
    .filter((url): url is URL => url?.protocol === "http:" || url?.protocol === "https:");
}
