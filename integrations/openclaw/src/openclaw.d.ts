// OpenClaw exports this module without types.
declare module "openclaw/plugin-sdk/web-content-extractor" {
  export function extractBasicHtmlContent(page: {
    html: string;
    extractMode: "markdown" | "text";
  }): Promise<{ text: string; title?: string } | null>;
}
