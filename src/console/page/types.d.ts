// The types of the API's responses, and the types that the page's modules share.

type Child = Node | string | null | undefined | false;
type Attributes = Record<string, string | number | boolean | undefined | ((event: Event) => void)>;

type Method = "GET" | "POST" | "DELETE";
type Query = URLSearchParams | Record<string, string> | string[][];

interface Principal { id: string | null; name: string; role: string; agents: string[] }

type Labels = Record<string, string>;

/** A decision joined with its `close` record, a count of suppressed refusals, or an event. */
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
  unclosed?: boolean;
  count?: number;
  source?: string;
  credential?: string;
  lineage?: string[];
  action?: string;
  approval?: string;
  by?: string;
  name?: string;
  rule?: string;
}

interface Counts { requests: number; refusals: number; bytesUp: number; bytesDown: number; unclosed?: number }
/** The machines whose records an export lacks, and the refusals that the log only counted. */
interface Omissions { missing: string[]; suppressed: number }
interface HostCounts { host: string; counts: Counts }
interface AgentCounts { agent: string; counts: Counts }
interface Timeline { start: number; width: number; bars: [number, number][] }

interface Feed {
  entries: Entry[];
  next: string | null;
  totals: Counts;
  agents: AgentCounts[];
  hosts: HostCounts[];
  hostCount: number;
  timeline: Timeline;
  progress: number | null;
  warnings: string[];
}

interface Approval { id: string; agent: string; session?: string; labels?: Labels; host: string; port: number; requests: number; lastRequest: number; expires: string }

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

interface AgentState { name: string; suspended: boolean }
interface Tunnels { count: number; oldest: Entry[]; reading: boolean }

interface Status {
  agents: AgentState[];
  approvals: Approval[];
  proxies: number;
  tunnels: number | null;
  policyError: string | null;
}

interface Setting { key: string; value: unknown; layer: string; parts?: { layer: string }[] }
interface Grant { id: string; rule: string; session?: string; expires: string }

interface Token {
  id: string;
  agent: string;
  session?: string;
  tool?: string;
  parent?: string;
  labels?: Labels;
  allowedDomains?: string[];
  limits?: Record<string, number | string>;
  created: string;
  expires?: string;
  revoked?: string;
}

/** `origin` is the event that started the job. */
interface JobFacts { agent?: string; labels?: Labels; origin?: Entry; token?: Token | null }

interface WayOut { class: string; kind: string; target: string; fix: string }

interface Agent {
  exposure: { waysOut: WayOut[]; notes: string[] };
  suspended: boolean;
  sessions: string[];
  settings: Setting[];
  limits: { requestsPerMinute?: number; connections?: number; uploadBytes?: number; downloadBytes?: number };
  spent: { up: number; down: number; renews: string } | null;
  grants: Grant[];
}

interface Explanation { why: string | null; remedy: string | null; withheld: string | null; allowedNow: boolean; snippet: string | null }

/** A column: the heading, a function that renders an item's cell, and the CSS class of both. */
type Column<T> = [string, (item: T) => Child | Child[], string?];

interface View {
  title: string;
  nodes: Node[];
  /** Resolves to true if more data is ready, so the caller should poll again immediately. */
  update(status: Status): Promise<boolean>;
}
