// The types of the console's API responses, and the types that the page's modules share.

type Child = Node | string | null | undefined | false;
type Attributes = Record<string, string | number | boolean | undefined | ((event: Event) => void)>;

type Labels = Record<string, string>;

/** A decision joined with its `close` record, or a count of suppressed refusals. */
interface Entry {
  instance: string;
  seq: number;
  ts: string;
  event: string;
  agent?: string;
  session?: string;
  labels?: Labels;
  method?: string;
  host?: string;
  port?: number;
  path?: string;
  operation?: string;
  object?: string;
  decision?: string;
  reason?: string;
  detail?: string;
  status?: number;
  outcome?: string;
  bytesUp?: number;
  bytesDown?: number;
  count?: number;
  source?: string;
}

interface Counts { requests: number; refusals: number; bytesUp: number; bytesDown: number }
interface HostCounts { host: string; counts: Counts }
interface Timeline { start: number; width: number; bars: [number, number][] }

interface Feed {
  entries: Entry[];
  totals: Counts;
  hosts: HostCounts[];
  hostCount: number;
  timeline: Timeline;
  progress: number | null;
  warnings: string[];
}

interface Approval { id: string; agent: string; session?: string; host: string; port: number; requests: number; lastRequest: number; expires: string }

interface Run {
  id: string;
  state: string;
  agent: string;
  session?: string;
  labels: Labels;
  by: string;
  host: string;
  program?: string;
  workdir: string;
  started: string;
  ended?: string;
  status?: number;
  stoppedBy?: string;
  changedFiles: { count: number; paths: string[] };
}

interface Overview {
  agents: { name: string; suspended: boolean }[];
  approvals: Approval[];
  proxies: number;
  tunnels: { count: number; oldest: Entry[]; reading: boolean };
  policyError: string | null;
}

interface Setting { key: string; value: unknown; layer: string; parts?: { layer: string }[] }
interface Token { id: string; session: string | null; tool: string | null; parent: string | null; expires: string | null }
interface Grant { id: string; rule: string; session?: string; expires: string }

interface WayOut { class: string; kind: string; target: string; fix: string }

interface Agent {
  exposure: { waysOut: WayOut[]; notes: string[] };
  suspended: boolean;
  sessions: string[];
  settings: Setting[];
  limits: { requestsPerMinute?: number; connections?: number; uploadBytes?: number; downloadBytes?: number };
  spent: { up: number; down: number; renews: string } | null;
  tokens: Token[];
  grants: Grant[];
}

interface Explanation { why: string | null; remedy: string | null; withheld: string | null; allowedNow: boolean; snippet: string | null }

/** A column: the heading, a function that renders an item's cell, and the CSS class of both. */
type Column<T> = [string, (item: T) => Child | Child[], string?];

interface View {
  title: string;
  nodes: Node[];
  /** Resolves to true if more data is ready, so the caller should poll again immediately. */
  update(overview: Overview): Promise<boolean>;
}
