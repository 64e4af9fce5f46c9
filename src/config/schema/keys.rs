//! Every key of the policy and deployment files, with its type and description. Validation, the
//! suggestions for unknown keys and the JSON Schema are all derived from these definitions.

use strum::VariantNames;

use crate::policy::{Home, Mode, SandboxLevel, Tool, WorkspaceAccess, WriteKind};

pub(in crate::config) enum Schema {
    /// An object with only these keys.
    Object(&'static [Key]),
    /// An object that may also contain other programs' keys.
    OpenObject(&'static [Key]),
    /// An object whose keys are names that the author chooses.
    Map(&'static Schema),
    List(&'static Schema),
    /// Any one of these alternatives. Each must have a different JSON type.
    AnyOf(&'static [Schema]),
    /// A string. The field is an example value.
    Text(&'static str),
    /// One of a set of case-insensitive strings. The fields are a noun for messages, and the set.
    Enum(&'static str, &'static [&'static str]),
    /// An integer between a minimum and a maximum, inclusive.
    Integer(u64, u64),
    Boolean,
    /// A string, a number, `true`, `false` or `null`. The field is an example string.
    Scalar(&'static str),
    /// Any JSON value.
    Any,
}

pub(in crate::config) struct Key {
    pub name: &'static str,
    pub schema: &'static Schema,
    pub description: &'static str,
    pub required: bool,
}

const fn key(name: &'static str, schema: &'static Schema, description: &'static str) -> Key {
    Key { name, schema, description, required: false }
}

const fn required(name: &'static str, schema: &'static Schema, description: &'static str) -> Key {
    Key { name, schema, description, required: true }
}

use Schema::{AnyOf, Boolean, Enum, Integer, List, Map, Object, OpenObject, Scalar, Text};

/// The largest integer that every JSON parser represents exactly.
const MAX: u64 = (1 << 53) - 1;

const RULES: Schema = List(&Text("example.org"));
const PATH: Schema = Text("path/to/it");
const ADDRESS: Schema = Text("127.0.0.1:3128");
const ADDRESSES: Schema = AnyOf(&[ADDRESS, List(&ADDRESS)]);
const DURATION: Schema = Text("30s");
const SIZE: Schema = AnyOf(&[Text("10MiB"), Integer(0, MAX)]);
const COUNT: Schema = Integer(0, u32::MAX as u64);
const POSITIVE: Schema = Integer(1, u32::MAX as u64);
const TOOL: Schema = Enum("tool", Tool::VARIANTS);
const LEVEL: Schema = Enum("level", SandboxLevel::VARIANTS);

const EXTEND: Key =
    key("extend", &Boolean, "Add to the inherited lists instead of replacing them.");
const DOMAINS: Key = key("allowedDomains", &RULES, "The hosts that this tool may reach.");
const FROM_ENV: Key =
    key("env", &Text("SCRAPER_TOKEN"), "An environment variable with the secret.");
const FROM_FILE: Key = key("file", &PATH, "A file that holds the secret.");
const SECRET_SOURCE: Schema = Object(&[FROM_ENV, FROM_FILE]);
const V1_TOOLS: Key = key("allowedTools", &List(&TOOL), "The version 1 spelling of tools.allowed.");

pub(in crate::config) const POLICY: Schema = OpenObject(&[
    key("$schema", &Text("./egret.schema.json"), "The JSON Schema, for editors."),
    key("version", &Integer(1, 2), "The version of the file format."),
    key("tools", &TOOLS, "The global layer."),
    key("agents", &Map(&AGENT), "The agent layer, by agent name."),
    key("sessions", &Map(&SESSION), "The session layer, by session name."),
    key("openclaw", &PATH, "OpenClaw's configuration, from which to read agents and their tools."),
    key("presets", &Map(&PRESET), "Named rule lists, referenced as preset:NAME."),
    key("secrets", &Map(&SECRET), "Values that the proxy injects into requests, by name."),
    key("services", &SERVICES, "Hosts on which only certain operations pass, by name."),
    key("tls", &TLS, "The certificate authority for TLS interception."),
    key("tests", &List(&TEST), "Decisions that must hold for the policy to load."),
    key("proxy", &PROXY, "Listeners, name resolution, timeouts and limits."),
    key("audit", &AUDIT, "The audit log."),
    key("store", &STORE, "Where tokens, grants and usage are kept."),
    V1_TOOLS,
]);

pub(in crate::config) const FLOOR: Schema = OpenObject(&[
    key("forceSandbox", &AnyOf(&[Boolean, LEVEL]), "The minimum sandbox level. true means strict."),
    key("requireAllowedDomains", &Boolean, "Require every agent to have a domain list."),
    key("deniedDomains", &RULES, "Hosts that are denied to every agent."),
]);

pub(in crate::config) const TOOLS: Schema = Object(&[
    key("allowed", &List(&TOOL), "The tools that are enabled."),
    key("sandbox", &LEVEL, "The sandbox level."),
    EXTEND,
    key("web", &Object(&[DOMAINS, EXTEND]), "The web tool."),
    key("browser", &BROWSER, "The browser tool."),
    key("exec", &EXEC, "The exec tool."),
    key("skills", &Object(&[DOMAINS, EXTEND]), "The skills tool."),
    key("filesystem", &FILESYSTEM, "The filesystem tool."),
    key("network", &NETWORK, "Network settings that apply to every tool."),
    key("run", &RUN, "How `egret run` launches the agent."),
]);

const BROWSER: Schema = Object(&[
    DOMAINS,
    key(
        "linkedAssets",
        &Boolean,
        "Let a listed page load the scripts, styles, images, fonts and media that it links.",
    ),
    key(
        "linkedAssetsPerHour",
        &POSITIVE,
        "How many requests and tunnels may pass as linked assets.",
    ),
    key("blockPage", &Boolean, "Answer a refused navigation with a page that says why."),
    EXTEND,
]);

const RUN: Schema = Object(&[
    key("command", &List(&Text("aider")), "The agent's own program, to which a task is appended."),
    key("home", &Enum("home", Home::VARIANTS), "Whether the home folder is kept between runs."),
    key("env", &Map(&Scalar("1")), "Variables to set. Accumulates across layers."),
    key("inheritEnv", &List(&Text("CARGO_*")), "The only variables that are passed in."),
    key(
        "publish",
        &List(&Integer(1, 65535)),
        "Ports of the jail's loopback to open on the host's.",
    ),
    key(
        "sockets",
        &List(&Text("$SSH_AUTH_SOCK")),
        "Sockets of the host to share, by path or by variable.",
    ),
    key("devices", &List(&Text("/dev/dri")), "Devices of the host to share."),
    key("limits", &RUN_LIMITS, "What a jail may use of the machine."),
    EXTEND,
]);

const RUN_LIMITS: Schema = Object(&[
    key("memory", &SIZE, "The memory of all its processes and private folders."),
    key("processes", &POSITIVE, "The number of processes and threads."),
    key("tmp", &SIZE, "The size of each private folder, such as /tmp."),
]);

const EXEC: Schema = Object(&[
    DOMAINS,
    key("workdir", &PATH, "The folder that commands run in."),
    key("allowedCommands", &List(&Text("git")), "The programs that may be launched."),
    EXTEND,
]);

const FILESYSTEM: Schema = Object(&[
    key("writable", &List(&PATH), "More folders that may be written."),
    key("readable", &List(&PATH), "More files and folders that a jail shows, read-only."),
    key(
        "workspace",
        &Enum("access", WorkspaceAccess::VARIANTS),
        "Shares the git repository of the launch folder.",
    ),
    key("hidden", &List(&Text(".env")), "Files that a jail hides. Accumulates across layers."),
    key(
        "readOnly",
        &List(&Text(".git/hooks")),
        "Files that a jail can neither change nor create. Accumulates across layers.",
    ),
    EXTEND,
]);

const NETWORK: Schema = Object(&[
    key("serviceDomains", &RULES, "Hosts that the agent's runtime needs, whatever its tools."),
    key("deniedDomains", &RULES, "Hosts that are always denied. Accumulates across layers."),
    key("allowedPorts", &List(&Integer(1, 65535)), "Ports for rules with no port."),
    key(
        "allowPrivate",
        &RULES,
        "Hosts exempt from the private-address guard. Does not allow them.",
    ),
    key(
        "quietDomains",
        &RULES,
        "Hosts whose refusals are logged, but not shown or held for approval.",
    ),
    key("requestRules", &List(&REQUEST_RULE), "Rules on requests. Accumulates across layers."),
    key("inspectDomains", &RULES, "Hosts whose TLS is intercepted, to log each request."),
    key("secrets", &List(&Text("GITHUB")), "Which of the policy's secrets this agent may use."),
    key("services", &List(&Text("code")), "Which of the policy's services this agent may use."),
    key("mode", &Enum("mode", Mode::VARIANTS), "How an unlisted name is handled."),
    key("limits", &LIMITS, "Rates and budgets, counted per agent."),
    EXTEND,
]);

const REQUEST_RULE: Schema = Object(&[
    required("domains", &RULES, "The hosts that this entry is for."),
    key(
        "allow",
        &List(&AnyOf(&[Text("GET /repos/acme/**"), ALLOW_ENTRY])),
        "A request must match one of these.",
    ),
    key("deny", &List(&Text("DELETE /**")), "A request must match none of these."),
]);

const ALLOW_ENTRY: Schema = Object(&[
    required("request", &Text("GET /search"), "The method and the path."),
    key("query", &VALUE_PATTERNS, "The only parameters that the query may have, and their values."),
    key("json", &VALUE_PATTERNS, "Dotted paths that a JSON body must have, and their values."),
    key("graphql", &GRAPHQL, "The only root fields that a GraphQL document may select."),
    key("maxBody", &SIZE, "The largest body."),
]);

const VALUE_PATTERNS: Schema = Map(&AnyOf(&[Scalar("*"), List(&Scalar("*"))]));

const GRAPHQL: Schema = Object(&[
    key("query", &List(&Text("*")), "The root fields of queries."),
    key("mutation", &List(&Text("addComment")), "The root fields of mutations."),
    key("subscription", &List(&Text("*")), "The root fields of subscriptions."),
]);

const SECRET: Schema = Object(&[
    required("from", &VALUE_SOURCE, "Where the value is read from."),
    required("domains", &RULES, "The hosts that receive the secret."),
    key("header", &Text("Authorization"), "The header that carries the secret."),
    key("format", &Text("Bearer {}"), "The header's value, with {} for the secret."),
    key("username", &Text("x-access-token"), "The HTTP Basic user. The secret is the password."),
    key("env", &Text("GITHUB_TOKEN"), "A variable that `egret run` sets to a placeholder."),
    key(
        "placeholder",
        &Text("sk-placeholder"),
        "The text that the agent sees in place of the value.",
    ),
    key("onlyPlaceholder", &Boolean, "Replace only the placeholder, and pass any other value on."),
    key("exclusive", &Boolean, "Remove every other credential from requests to these hosts."),
    key("paths", &List(&Text("/api/**")), "The only paths that receive the secret."),
    key("query", &Text("key"), "The query parameter that carries the secret."),
    key("path", &Text("/bot{}"), "The start of the path, with {} for the secret."),
    key("aws", &AWS, "Sign requests with AWS Signature Version 4."),
]);

const VALUE_SOURCE: Schema = Object(&[
    FROM_ENV,
    FROM_FILE,
    key("command", &List(&Text("gh")), "A program and its arguments. It prints the value."),
    key("ttl", &DURATION, "The longest time for which the command's value is used."),
]);

const AWS: Schema = Object(&[
    required("services", &List(&Text("s3")), "The services that requests may be signed for."),
    required("regions", &List(&Text("eu-west-1")), "The regions that requests may be signed for."),
]);

pub(in crate::config) const SERVICES: Schema = Map(&Object(&[
    required("type", &Enum("type", &SERVICE_TYPES), "The protocol that the service speaks."),
    key("url", &Text("https://service.example.org"), "Where the service is."),
    key(
        "key",
        &AnyOf(&[VALUE_SOURCE, Text("agent")]),
        "The account's key, or \"agent\" for the agent's own login.",
    ),
    key("repos", &Map(&REPOSITORY), "git, github: the repositories, by name or pattern."),
    key("username", &Text("x-access-token"), "git, github: the user whose password the key is."),
    key("publicRead", &Boolean, "github: let other repositories be read, with no key."),
    key("tools", &MCP_RULES, "mcp: the tools, and conditions on their arguments."),
    key("resources", &MCP_RULES, "mcp: the URIs of the resources."),
    key("prompts", &MCP_RULES, "mcp: the prompts, and conditions on their arguments."),
    key("models", &List(&Text("small-*")), "Model APIs: the models that may be used."),
    key(
        "providerTools",
        &List(&Text("web_search")),
        "Model APIs: the ways in which the provider may reach out.",
    ),
    key("limits", &TOKEN_LIMITS, "Model APIs: budgets of tokens, counted per agent."),
    key("domains", &RULES, "download: the hosts."),
    key("paths", &List(&Text("/simple/**")), "download: the only paths that may be fetched."),
    key("query", &List(&Text("page")), "download: the only parameters that a query may have."),
]));

const SERVICE_TYPES: [&str; 7] =
    ["git", "github", "mcp", "anthropic", "openai", "gemini", "download"];

const REPOSITORY: Schema = Object(&[
    key("push", &List(&Text("agent/*")), "The branches, or the full refs, that may be pushed."),
    key("delete", &Boolean, "Whether those refs may be deleted."),
    key(
        "write",
        &List(&Enum("kind of write", WriteKind::VARIANTS)),
        "github: what may be written through the API.",
    ),
]);

const MCP_RULES: Schema = AnyOf(&[Map(&VALUE_PATTERNS), List(&Text("list_*"))]);

const TOKEN_LIMITS: Schema = Object(&[
    key(
        "inputTokens",
        &Integer(0, MAX),
        "Tokens sent to models in one window, cached ones included.",
    ),
    key("outputTokens", &Integer(0, MAX), "Tokens that models generate in one window."),
    key("per", &DURATION, "The window of the budgets."),
]);

const TLS: Schema = Object(&[
    key("dir", &PATH, "The folder of the certificate authority that Egret generates."),
    key("caCert", &PATH, "The certificate of a CA to use instead, in PEM."),
    key("caKey", &PATH, "The certificate's private key, in PEM."),
]);

const LIMITS: Schema = Object(&[
    key("requestsPerMinute", &COUNT, "Requests and tunnels started per minute."),
    key("connections", &COUNT, "Requests and tunnels open at once."),
    key("uploadBytes", &SIZE, "Bytes sent in one window."),
    key("downloadBytes", &SIZE, "Bytes received in one window."),
    key("per", &DURATION, "The window of the byte budgets."),
]);

const AGENT: Schema = OpenObject(&[
    key("tools", &TOOLS, "Overrides the global layer."),
    key("credentials", &List(&CREDENTIAL), "What identifies this agent, besides tokens."),
    key(
        "listen",
        &AnyOf(&[Text("127.0.0.1:3201"), AGENT_LISTEN]),
        "A port that needs no credentials.",
    ),
    key("actsFor", &List(&Text("analyst")), "The agents for which this one may obtain tokens."),
    V1_TOOLS,
]);

const CREDENTIAL: Schema = Object(&[
    FROM_ENV,
    FROM_FILE,
    key("sha256", &Text("64 hex digits"), "The SHA-256 of the secret."),
    key("certificate", &Text("scraper.agents.example"), "A name in a client's certificate."),
    key("oidc", &OIDC, "The identity tokens of a CI system or a cluster."),
]);

const CLAIM: Schema = Scalar("repo:acme/app:*");

const OIDC: Schema = Object(&[
    required("issuer", &Text("https://id.example.org"), "The tokens' iss claim."),
    required("audience", &Text("egret.example.org"), "The tokens' aud claim."),
    required("claims", &Map(&AnyOf(&[CLAIM, List(&CLAIM)])), "The values that claims must have."),
    key("labels", &Map(&Text("sub")), "The claim that gives each label."),
    key("maxTtl", &DURATION, "The longest life of a token that is exchanged for one."),
]);

const AGENT_LISTEN: Schema = Object(&[
    required("address", &Text("127.0.0.1:3201"), "Where to listen."),
    key(
        "allowFrom",
        &List(&Text("10.0.0.0/8")),
        "Allowed client addresses. Required off loopback.",
    ),
    key("tool", &TOOL, "Restrict the port to this tool's domain list."),
]);

const SESSION: Schema = Object(&[
    required("agent", &Text("scraper"), "The agent that this session belongs to."),
    key("tools", &TOOLS, "Overrides the agent's layer."),
]);

const PRESET: Schema = AnyOf(&[RULES, Object(&[required("file", &PATH, "One rule per line.")])]);

const TEST: Schema = Object(&[
    required("agent", &Text("scraper"), "The agent that makes the request."),
    key("session", &Text("backfill"), "The session in which the request is made."),
    key("tool", &TOOL, "The tool that the request's credential is bound to."),
    key("method", &Text("GET"), "The request's method, if the target is a URL."),
    key(
        "body",
        &AnyOf(&[Text("{}"), Map(&Schema::Any), List(&Schema::Any)]),
        "The request's body, as text or as JSON.",
    ),
    required("target", &Text("example.org:443"), "A URL or host:port."),
    required("expect", &Text("allow"), "allow, deny, or a reason code."),
]);

const PROXY: Schema = Object(&[
    key("listen", &ADDRESSES, "Where to listen. Port 0 picks a free port."),
    key("tls", &PROXY_TLS, "A listener for https:// proxy URLs."),
    key("publicUrl", &Text("https://egret.example.org:3129"), "The base of printed proxy URLs."),
    key(
        "proxyProtocolFrom",
        &List(&Text("10.0.0.0/24")),
        "The load balancers that send a PROXY header.",
    ),
    key("upstream", &PROXY_UPSTREAM, "A parent proxy to forward requests to."),
    key("admin", &Text("127.0.0.1:9128"), "Where to serve health and metrics."),
    key("api", &AnyOf(&[Text("127.0.0.1:9129"), PROXY_API]), "Where to serve the API and console."),
    key("notify", &List(&PROXY_NOTIFY), "Commands and webhooks that are told of events."),
    key("hosts", &Map(&List(&Text("203.0.113.7"))), "Fixed addresses, used before DNS."),
    key("nameservers", &List(&Text("192.0.2.53:53")), "DNS servers, instead of the system's."),
    key("upstreamCaFile", &PATH, "Extra root certificates to trust, in PEM."),
    key("allowSuffixWildcards", &Boolean, "Accept allow rules like *.com."),
    key("publicSuffixList", &PATH, "A newer public suffix list than the built-in one."),
    key("timeouts", &TIMEOUTS, "Timeouts for each stage of a request."),
    key("limits", &PROXY_LIMITS, "Limits for the whole process."),
]);

const PROXY_NOTIFY: Schema = Object(&[
    required("on", &List(&Enum("event", &NOTIFY_EVENTS)), "The events to send."),
    key(
        "command",
        &List(&Text("/etc/egret/notify")),
        "A program and its arguments. It reads the event.",
    ),
    key(
        "webhook",
        &AnyOf(&[Text("https://chat.example.org/hook"), WEBHOOK_SOURCE]),
        "The URL to which the event is posted, or its source.",
    ),
]);

const NOTIFY_EVENTS: [&str; 5] = ["ask", "budget", "denials", "reload_failed", "suspend"];

const WEBHOOK_SOURCE: Schema = Object(&[
    FROM_ENV,
    FROM_FILE,
    key("command", &List(&Text("vault")), "A program and its arguments. It prints the URL."),
]);

const PROXY_TLS: Schema = Object(&[
    required("listen", &ADDRESSES, "Where to listen."),
    required("cert", &PATH, "The proxy's certificate chain, in PEM."),
    required("key", &PATH, "The certificate's private key, in PEM."),
    key("clientCa", &PATH, "The CAs that issue client certificates, in PEM."),
    key("requireClientCert", &Boolean, "Refuse a client that has no certificate."),
]);

const PROXY_API: Schema = Object(&[
    required("listen", &Text("0.0.0.0:9129"), "Where to listen."),
    key("cert", &PATH, "The API's certificate chain, in PEM. It is required off loopback."),
    key("key", &PATH, "The certificate's private key, in PEM."),
]);

const PROXY_UPSTREAM: Schema = Object(&[
    required("url", &Text("http://proxy.example.org:3128"), "The parent's HTTP or HTTPS URL."),
    key("credentials", &SECRET_SOURCE, "The source of user:password, if not in the URL."),
    key("bypass", &RULES, "Hosts to connect to directly."),
    key(
        "allowUnresolved",
        &Boolean,
        "Forward names that do not resolve here, with no address check.",
    ),
    key("pinAddress", &Boolean, "Send the parent the authorized address instead of the name."),
]);

const TIMEOUTS: Schema = Object(&[
    key("head", &DURATION, "Time to receive a complete request head or ClientHello."),
    key("keepAlive", &DURATION, "Time to wait for the next request on a connection."),
    key("dns", &DURATION, "Time for a DNS look-up."),
    key("connect", &DURATION, "Time for an origin to accept a connection."),
    key("idle", &DURATION, "Time that an open request or tunnel may transfer no data."),
    key("ask", &DURATION, "Time for a person to approve or deny a held request."),
    key("drain", &DURATION, "Time for open requests and tunnels to finish at shutdown."),
    key("stall", &DURATION, "Time that an enforcement task may stall before requests are refused."),
]);

const PROXY_LIMITS: Schema = Object(&[
    key("connections", &POSITIVE, "Requests and tunnels open at once."),
    key("connectionsPerAgent", &POSITIVE, "Requests and tunnels that one agent has open."),
    key("memory", &SIZE, "The memory that all traffic may hold."),
    key("memoryPerAgent", &SIZE, "The memory that one agent's traffic may hold."),
    key("bufferPerStream", &SIZE, "What is buffered of one body while its reader is behind."),
    key("inspectedBody", &SIZE, "The largest request body that is held for a rule to read."),
    key("refusalsPerSecond", &POSITIVE, "Refusals per source that are recorded individually."),
    key("logPerAgent", &SIZE, "What one agent may add to the audit log in a day."),
    key("questions", &POSITIVE, "Approvals with held requests, per agent."),
    key("subAgents", &COUNT, "Live sub-agents under one credential."),
    key("subAgentDepth", &COUNT, "How deeply sub-agents may nest."),
]);

const AUDIT: Schema = Object(&[
    key("dir", &PATH, "The folder of the log."),
    key("paths", &Boolean, "Whether URL paths are recorded."),
    key("sync", &Enum("setting", &["interval", "always"]), "When records are forced to disk."),
    key("segmentSize", &SIZE, "The size at which a new segment is started."),
    key("stallTimeout", &DURATION, "How long a write may take before the log counts as down."),
    key("checkpointEvery", &DURATION, "How long a record may remain unsigned."),
    key("retain", &RETAIN, "Retention of old segments. By default, all are kept."),
    key("stdout", &Boolean, "Whether `egret serve` copies its records to standard output."),
    key("shared", &Boolean, "Whether every record is copied to the PostgreSQL store."),
    key("export", &EXPORT, "An OpenTelemetry collector that is sent every record."),
]);

const EXPORT: Schema = Object(&[
    required("otlp", &Text("https://collector.example.org:4318"), "The OTLP/HTTP endpoint."),
    key("headers", &Map(&AnyOf(&[Text("value"), SECRET_SOURCE])), "Headers, or their sources."),
]);

const RETAIN: Schema = Object(&[
    key("age", &DURATION, "Remove segments whose last record is older than this."),
    key("size", &SIZE, "Remove the oldest segments while the log is larger than this."),
    key("compressAfter", &DURATION, "Compress segments whose last record is older than this."),
]);

const STORE_URL: Schema = Object(&[
    key("env", &Text("EGRET_STORE_URL"), "A variable that holds a postgres:// URL."),
    key("file", &PATH, "A file that holds a postgres:// URL."),
]);

const STORE: Schema = Object(&[
    key("url", &AnyOf(&[Text("sqlite:path/to/store.db"), STORE_URL]), "sqlite: or postgres://."),
    key("maxStale", &DURATION, "How long to serve while the store cannot be read."),
]);
