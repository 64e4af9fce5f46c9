//! The records of the audit log. Their field names and values are a public format, so they may be
//! added to but never changed.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_with::skip_serializing_none;
use strum::{EnumCount, IntoStaticStr, VariantArray};

use crate::policy::{DenyReason, Host, Layer, Limits, Rule, SandboxLevel};
use crate::store::{ApiKey, ApiRole, ApprovalRecord, ChangedFiles, Grant, Labels, Token};

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub(crate) enum Event<'a> {
    Decision(&'a Decision<'a>),
    Progress(Progress),
    Close(Close<'a>),
    Suppressed(Suppressed<'a>),
    Start(Start<'a>),
    Stop,
    Reload(Reload<'a>),
    Restore(Restore<'a>),
    Token(Change<'a>),
    Grant(Change<'a>),
    Approval(Change<'a>),
    Agent(Change<'a>),
    #[serde(rename = "api_key")]
    ApiKey(ApiKeyChange<'a>),
    Run(Run<'a>),
    #[serde(rename = "run")]
    RunStop(Change<'a>),
    Prune(Prune<'a>),
    #[serde(rename = "prune_shared")]
    PruneShared(Prune<'a>),
    Ca(CaChange<'a>),
}

/// A longer path is truncated at a character boundary.
pub(crate) const MAX_PATH: usize = 2048;

/// A record lists at most this many of the addresses that a name resolved to.
pub(crate) const MAX_ADDRESSES: usize = 16;

/// Who made a request.
#[skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CallerFields<'a> {
    pub agent: Option<&'a str>,
    pub session: Option<&'a str>,
    pub tool: Option<&'a str>,
    pub credential: Option<&'a str>,
    pub parent: Option<&'a str>,
    pub lineage: Option<&'a [Arc<str>]>,
    pub subagent: Option<&'a str>,
    pub actor: Option<&'a str>,
    pub actor_credential: Option<&'a str>,
    pub labels: Option<&'a Labels>,
}

#[skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Decision<'a> {
    pub id: Option<ExchangeId>,
    #[serde(flatten)]
    pub caller: CallerFields<'a>,
    pub client: Option<&'a str>,
    pub via: Option<Via>,
    pub tunnel: Option<ExchangeId>,
    pub sni: Option<&'a Host>,
    pub secret: Option<&'a str>,
    pub method: Option<&'a str>,
    pub host: Option<&'a Host>,
    pub port: Option<u16>,
    pub path: Option<&'a str>,
    /// The request opens a page in a browser.
    pub navigation: Option<bool>,
    pub referrer: Option<&'a Host>,
    pub parameters: Option<&'a BTreeSet<String>>,
    pub linked_from: Option<&'a str>,
    pub service: Option<&'a str>,
    pub operation: Option<&'a str>,
    pub object: Option<&'a str>,
    pub provider_tools: Option<&'a str>,
    pub decision: &'a str,
    pub reason: &'a str,
    /// The sentence of a [`Detail`](crate::policy::Detail), for people.
    pub detail: Option<&'a str>,
    /// The stable name of the same detail, for programs.
    pub code: Option<&'a str>,
    pub rule: Option<&'a Rule>,
    pub request_rule: Option<&'a str>,
    pub layer: Option<Layer>,
    pub sandbox: Option<SandboxLevel>,
    pub addresses: Option<&'a [IpAddr]>,
    /// The address that caused a refusal.
    pub address: Option<IpAddr>,
    pub quiet: Option<bool>,
    pub policy: &'a str,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Close<'a> {
    pub id: ExchangeId,
    pub status: Option<u16>,
    pub bytes_up: u64,
    pub bytes_down: u64,
    pub ms: u64,
    pub outcome: Outcome,
    pub sni: Option<&'a Host>,
    /// The requests in this tunnel have records of their own.
    pub opened: Option<bool>,
    pub tokens_in: Option<u64>,
    pub tokens_cached: Option<u64>,
    pub tokens_out: Option<u64>,
    /// The provider did not report its final counts.
    pub tokens_estimated: Option<bool>,
}

/// The totals so far of an exchange that is still open.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Progress {
    pub id: ExchangeId,
    pub bytes_up: u64,
    pub bytes_down: u64,
    pub ms: u64,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CaChange<'a> {
    pub action: &'a str,
    pub by: &'a str,
    pub sha256: String,
    pub expires: Timestamp,
    pub permitted: &'a [Rule],
    /// The end of the overlap, if there is one.
    pub signs_from: Option<Timestamp>,
}

#[derive(Serialize)]
pub(crate) struct Suppressed<'a> {
    pub source: &'a str,
    /// The [`CallerFields`] of the refusals.
    #[serde(flatten)]
    pub caller: &'a serde_json::Value,
    pub reason: DenyReason,
    pub count: u64,
}

#[derive(Serialize)]
pub(crate) struct Start<'a> {
    pub version: &'a str,
    pub pid: u32,
    pub by: &'a str,
    pub policy: &'a str,
    pub listen: &'a [SocketAddr],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reload<'a> {
    pub trigger: &'a str,
    pub result: &'a str,
    /// The digest of the policy in force afterwards.
    pub policy: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub needs_restart: &'a [String],
}

/// A process found that the store had lost changes, and put back those that take rights away.
#[skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Restore<'a> {
    pub known_revision: Option<i64>,
    pub found_revision: Option<i64>,
    /// The number of tokens and grants that were revoked again. `revoked` may omit some.
    pub revocations: Option<usize>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub revoked: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub suspended: &'a [String],
    /// The agents whose counts of bytes were raised again.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub budgets: &'a [String],
}

/// A command that `egret run` was asked to launch.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run<'a> {
    pub action: &'a str,
    pub by: String,
    pub credential: &'a str,
    pub agent: &'a str,
    pub session: Option<&'a str>,
    pub tool: Option<&'a str>,
    pub labels: Option<&'a Labels>,
    pub sandbox: SandboxLevel,
    pub confinement: &'a str,
    pub program: Option<Cow<'a, str>>,
    pub published: Option<&'a BTreeSet<u16>>,
    pub detail: Option<&'a str>,
    pub status: Option<i32>,
    pub changed_files: Option<&'a ChangedFiles>,
}

/// How much of one chain retention has removed.
#[skip_serializing_none]
#[derive(Serialize)]
pub(crate) struct Prune<'a> {
    pub by: &'a str,
    pub chain: &'a str,
    /// The number and the hash of the last record that was removed.
    pub through: u64,
    pub head: &'a str,
    /// The hash of the first record that remains, if there is one.
    pub next: Option<&'a str>,
    /// How many files are removed: one, or none if this repeats an earlier record. The shared log
    /// has no files.
    pub segments: Option<u64>,
    /// The time of the latest record that is removed now, from any chain.
    pub until: Timestamp,
}

/// Who changed what.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub(crate) struct Change<'a> {
    pub action: &'a str,
    pub by: &'a str,
    pub credential: Option<&'a str>,
    pub grant: Option<&'a str>,
    pub approval: Option<&'a str>,
    pub agent: &'a str,
    pub session: Option<&'a str>,
    pub tool: Option<&'a str>,
    pub tools: Option<&'a str>,
    pub subagent: Option<&'a str>,
    pub actor: Option<&'a str>,
    pub labels: Option<&'a Labels>,
    pub domains: Option<&'a [String]>,
    pub services: Option<&'a [String]>,
    pub limits: Option<&'a Limits>,
    pub host: Option<&'a str>,
    pub port: Option<u16>,
    pub requests: Option<u32>,
    pub rule: Option<&'a str>,
    pub expires: Option<Timestamp>,
}

impl<'a> Change<'a> {
    pub(crate) fn of_token(action: &'a str, token: &'a Token) -> Self {
        let delegation = token.delegation.as_ref();
        Self {
            action,
            credential: Some(&token.id),
            agent: &token.agent,
            session: token.session.as_deref(),
            tool: token.tool.as_deref(),
            tools: token.tools.as_deref(),
            subagent: delegation.and_then(|delegation| delegation.name.as_deref()),
            labels: token.labels.if_any(),
            actor: delegation.and_then(|delegation| delegation.actor.as_deref()),
            limits: token.job.limits.as_deref(),
            domains: delegation
                .filter(|_| token.is_sub_agent())
                .map(|own| &own.domains[..])
                .or(token.job.domains.as_deref()),
            services: delegation
                .map(|delegation| &delegation.services[..])
                .filter(|own| !own.is_empty()),
            expires: token.expires,
            ..Self::default()
        }
    }

    pub(crate) fn of_grant(action: &'a str, grant: &'a Grant) -> Self {
        Self {
            action,
            grant: Some(&grant.id),
            agent: &grant.agent,
            session: grant.session.as_deref(),
            rule: Some(&grant.rule),
            expires: Some(grant.expires),
            ..Self::default()
        }
    }

    pub(crate) fn of_approval(action: &'a str, approval: &'a ApprovalRecord) -> Self {
        let question = &approval.question;
        Self {
            action,
            approval: Some(&approval.id),
            agent: &question.agent,
            session: question.session.as_deref(),
            labels: question.labels.if_any(),
            host: Some(&question.host),
            port: Some(question.port),
            requests: Some(approval.requests),
            ..Self::default()
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ApiKeyChange<'a> {
    action: &'a str,
    by: &'a str,
    api_key: &'a str,
    name: &'a str,
    role: ApiRole,
    agents: &'a [String],
}

impl<'a> ApiKeyChange<'a> {
    pub(crate) fn new(action: &'a str, by: &'a str, key: &'a ApiKey) -> Self {
        Self { action, by, api_key: &key.id, name: &key.name, role: key.role, agents: &key.agents }
    }
}

/// The way a request came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Via {
    Http,
    Connect,
    Socks5,
    /// Plain HTTP inside a tunnel.
    #[serde(rename = "tunnel")]
    HttpInTunnel,
    /// A request inside a tunnel whose TLS is intercepted.
    #[serde(rename = "tls")]
    Intercepted,
    /// In a jail, plain HTTP that was sent to the origin's own port.
    Host,
    /// In a jail, TLS that was sent to the origin's own port.
    Sni,
    /// In a jail, a loopback port that stands for the host's.
    Port,
}

/// How an allowed exchange ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, EnumCount, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Outcome {
    Completed,
    ClientAborted,
    OriginAborted,
    DnsError,
    ConnectFailed,
    UpstreamTlsError,
    UpstreamError,
    /// The client abandoned the handshake when it saw the proxy's certificate.
    CaNotTrusted,
    Timeout,
    /// No file descriptor was free for the upstream connection.
    Overloaded,
    /// A later decision ended the exchange.
    Refused,
    Shutdown,
    AuditUnavailable,
}

/// Random rather than counted, so that it tells an agent nothing about other agents' traffic.
/// `rand`'s generator is cryptographic, and makes a system call only when it reseeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExchangeId([u8; 8]);

impl ExchangeId {
    pub(crate) fn random() -> Self {
        Self(rand::random())
    }
}

impl fmt::Display for ExchangeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(const_hex::Buffer::<8>::new().format(&self.0))
    }
}

impl Serialize for ExchangeId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(const_hex::Buffer::<8>::new().format(&self.0))
    }
}

/// Who runs this process. The user id comes from the system; the name only from the environment.
pub(crate) fn operator() -> String {
    let name = ["SUDO_USER", "USER", "USERNAME"].into_iter().find_map(|v| std::env::var(v).ok());
    #[cfg(unix)]
    let id = Some(format!("uid={}", rustix::process::getuid().as_raw()));
    #[cfg(not(unix))]
    let id = None;
    name.into_iter().chain(id).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_do_not_come_from_the_predictable_generator() {
        let [first, second] = [(); 2].map(|()| {
            fastrand::seed(1);
            ExchangeId::random()
        });
        assert_ne!(first, second);
    }
}
