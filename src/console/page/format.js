// Formats numbers, times and requests for display.

/** @param {number} count */
export function number(count) {
  return count.toLocaleString();
}

/** @param {number | undefined} bytes */
export function size(bytes) {
  if (bytes === undefined) return "";
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${"KMGTP"[power - 1]}iB`;
}

/**
 * A size that ends in + if it is a minimum, because an exchange is still open or its proxy was killed.
 * @param {Entry | Counts} counted
 * @param {"bytesUp" | "bytesDown"} direction
 */
export function transferred(counted, direction) {
  return size(counted[direction]) + (counted.unclosed ? "+" : "");
}

/**
 * Formats a time in the browser's time zone, with the date unless it is today.
 * @param {string | number} timestamp
 */
export function time(timestamp) {
  const date = new Date(timestamp);
  const clock = date.toLocaleTimeString([], { hourCycle: "h23" });
  return date.toDateString() === new Date().toDateString() ? clock : `${date.toLocaleDateString()} ${clock}`;
}

/**
 * Formats a duration to follow the word "per", as in "per minute" or "per 5 minutes".
 * @param {number} seconds
 */
export function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"]];
  const [length, unit] = units.find(([length]) => seconds >= length) || [1, "second"];
  return seconds === length ? unit : `${seconds / length} ${unit}s`;
}

/** @param {{agent?: string, session?: string}} caller */
export function callerName({ agent, session }) {
  return (agent || "no credentials") + (session ? ` / ${session}` : "");
}

/** @param {Labels | undefined} labels */
export function labelText(labels) {
  return Object.entries(labels || {}).map(([key, value]) => `${key}=${value}`).join(", ");
}

/** @param {{host?: string, port?: number}} target */
export function destination({ host = "", port }) {
  return (String(host).includes(":") ? `[${host}]` : host) + (port ? `:${port}` : "");
}

/** @param {Entry} entry */
export function request(entry) {
  if (entry.event === "suppressed") return `${entry.count} more from ${entry.source}`;
  const operation = entry.operation ? ` (${[entry.operation, entry.object].filter(Boolean).join(" ")})` : "";
  return `${entry.method || ""} ${destination(entry)}${entry.path || ""}${operation}`.trim() || "an unreadable request";
}

/** @param {string[]} machines Those whose records an answer lacks. */
export function partialNote(machines) {
  return machines.length ? `Partial: records from ${[...new Set(machines)].join(", ")} are missing.` : "";
}

/** @param {unknown} value A field of a record. */
export function fieldText(value) {
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}
