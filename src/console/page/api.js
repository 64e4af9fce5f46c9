// The client for the API under /v1.

/** An error response from the API, as opposed to a network failure. */
export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * For each route that the view has called, the machines whose records its last answer lacked.
 * @type {Map<string, string[]>}
 */
export const missingMachines = new Map();

/** An API key lasts as long as its tab. The secret of a login link is shared by the tabs of this origin. */
export function storedKey() {
  return sessionStorage.getItem("key") || localStorage.getItem("login") || "";
}

/**
 * Builds a path from a template, in which each value is escaped.
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * @param {Method} method
 * @param {string} route
 * @param {object} [body]
 */
async function send(method, route, body) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(storedKey())}`, "Content-Type": "application/json" };
  const response = await fetch(`/v1/${route}`, { method, headers, body: body && JSON.stringify(body) });
  if (!response.ok) throw new ApiError((await response.json()).error, response.status);
  return response;
}

/**
 * @param {Method} method
 * @param {string} route
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function call(method, route, body) {
  const result = await (await send(method, route, body)).json();
  missingMachines.set(route.split("?")[0], result.partial || []);
  return result;
}

/**
 * @param {string} route
 * @param {Query} parameters Those that are empty are left out.
 */
function withQuery(route, parameters) {
  return `${route}?${new URLSearchParams([...new URLSearchParams(parameters)].filter(([, value]) => value))}`;
}

/**
 * @param {string} route
 * @param {Query} parameters
 */
export function get(route, parameters = {}) {
  return call("GET", withQuery(route, parameters));
}

let changes = 0;
addEventListener("changed", () => changes++);

/**
 * For an answer that is too costly to ask for at each poll. It is kept until the parameters differ,
 * the operator changes something, or `seconds` have passed.
 * @param {string} route
 * @param {number} seconds
 * @returns {(parameters: Query) => Promise<any>}
 */
export function cachedGet(route, seconds) {
  let last = { key: "", expires: 0, answer: Promise.resolve(null) };
  return (parameters) => {
    const key = `${changes} ${withQuery(route, parameters)}`;
    if (key !== last.key || Date.now() > last.expires) {
      const asked = (last = { key, answer: get(route, parameters), expires: Infinity });
      asked.answer.then(() => (asked.expires = Date.now() + 1000 * seconds), () => (asked.expires = 0));
    }
    return last.answer;
  };
}

/**
 * Saves the matching decisions as a file. Resolves to what the file lacks.
 * @param {Query} filters
 * @returns {Promise<Omissions>}
 */
export async function downloadCsv(filters) {
  const response = await send("GET", withQuery("decisions.csv", filters));
  const missing = JSON.parse(response.headers.get("Egret-Partial") || "[]");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = missing.length ? "decisions-partial.csv" : "decisions.csv";
  link.click();
  URL.revokeObjectURL(link.href);
  return { missing, suppressed: Number(response.headers.get("Egret-Suppressed")) };
}

/** @param {unknown} error */
export function describeError(error) {
  return error instanceof ApiError ? error.message : "Egret does not answer. Is it still running?";
}
