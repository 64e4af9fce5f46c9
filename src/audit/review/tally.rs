//! Counts requests and bytes by agent, session, host and port.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::audit::read::{Entry, Field, Record};

/// An agent can generate unlimited host names. Beyond this many groups, further traffic is counted
/// only in the agent's totals.
const MAX_GROUPS: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Counts {
    /// All decisions, both allowed and refused.
    pub requests: u64,
    pub refusals: u64,
    pub bytes_up: u64,
    pub bytes_down: u64,
    /// The exchanges with no `close` record. They may have carried more bytes than are counted.
    #[serde(skip_serializing_if = "is_zero")]
    pub unclosed: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// One agent's traffic in one session to one host and port.
pub(super) struct TrafficGroup {
    pub agent: Option<String>,
    pub session: Option<String>,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub first: Timestamp,
    pub counts: Counts,
    /// Allowed requests that ended before reaching the origin.
    unreached: u64,
}

#[derive(Default)]
pub(crate) struct TrafficTally {
    pub(super) groups: Vec<TrafficGroup>,
    /// Requests that were counted for their agent, but not for their host.
    pub(super) uncounted: u64,
    by_key: HashMap<Box<[u8]>, usize>,
    key: Vec<u8>,
    /// The exchanges whose `close` record has not been seen yet, keyed by id.
    open: HashMap<Box<str>, (usize, Entry)>,
}

impl TrafficTally {
    pub(crate) fn add(&mut self, decision: Record) {
        let group = self.group_index(&decision);
        self.groups[group].counts += Counts::of_decision(&decision);
        if let Some(id) = decision.get(Field::Id).filter(|_| decision.is_allowed()) {
            self.groups[group].counts.unclosed += 1;
            self.open.insert(id.into(), (group, decision.into()));
        }
    }

    /// Adds the bytes of a `progress` or `close` record. For a `close` record, returns the matching
    /// decision, if that decision was counted.
    pub(crate) fn update(&mut self, update: &Record) -> Option<Record> {
        let (id, (group, entry)) = self.open.remove_entry(update.get(Field::Id)?)?;
        let fields = [Field::BytesUp, Field::BytesDown];
        let [bytes_up, bytes_down] = fields.map(|field| update.number(field).unwrap_or(0));
        let [counted_up, counted_down] = fields.map(|field| entry.number(field).unwrap_or(0));
        self.groups[group].counts += Counts {
            bytes_up: bytes_up.saturating_sub(counted_up),
            bytes_down: bytes_down.saturating_sub(counted_down),
            ..Counts::default()
        };
        if !update.is_close() {
            self.open.insert(id, (group, Entry { close: Some(update.clone().into()), ..entry }));
            return None;
        }
        self.groups[group].counts.unclosed -= 1;
        if bytes_down == 0 {
            self.groups[group].unreached += u64::from(match update.get(Field::Outcome) {
                Some(
                    "dns_error" | "connect_failed" | "upstream_tls_error" | "audit_unavailable",
                ) => true,
                outcome => outcome == Some("timeout") && bytes_up == 0,
            });
        }
        Some(entry.decision)
    }

    /// The exchanges with no `close` record so far.
    pub(super) fn unclosed(&self) -> impl Iterator<Item = &Entry> {
        self.open.values().map(|(_, entry)| entry)
    }

    pub(super) fn awaits_closes(&self) -> bool {
        !self.open.is_empty()
    }

    fn group_index(&mut self, decision: &Record) -> usize {
        let mut parts =
            [Field::Agent, Field::Session, Field::Host, Field::Port].map(|f| decision.get(f));
        loop {
            self.key.clear();
            for part in parts {
                self.key.extend_from_slice(part.unwrap_or_default().as_bytes());
                // A separator that cannot occur in UTF-8.
                self.key.push(0xff);
            }
            if let Some(&group) = self.by_key.get(&self.key[..]) {
                return group;
            }
            if self.groups.len() < MAX_GROUPS || parts[1..] == [None; 3] {
                break;
            }
            parts[1..].fill(None);
            self.uncounted += 1;
        }
        let [agent, session, host, port] = parts.map(|part| part.map(str::to_owned));
        let (port, counts) = (port.and_then(|port| port.parse().ok()), Counts::default());
        self.by_key.insert(self.key[..].into(), self.groups.len());
        self.groups.push(TrafficGroup {
            agent,
            session,
            host,
            port,
            first: decision.ts,
            counts,
            unreached: 0,
        });
        self.groups.len() - 1
    }

    pub(crate) fn totals(&self) -> Counts {
        let mut totals = Counts::default();
        self.groups.iter().for_each(|group| totals += group.counts);
        totals
    }

    /// The totals for each agent, by name.
    pub(crate) fn agents(&self) -> BTreeMap<&str, Counts> {
        let mut agents = BTreeMap::<_, Counts>::new();
        for group in &self.groups {
            if let Some(agent) = group.agent.as_deref() {
                *agents.entry(agent).or_default() += group.counts;
            }
        }
        agents
    }

    /// The totals for each host, busiest first.
    pub(crate) fn hosts(&self) -> Vec<(&str, Counts)> {
        busiest_hosts(&self.groups)
    }
}

pub(super) fn busiest_hosts<'a>(
    groups: impl IntoIterator<Item = &'a TrafficGroup>,
) -> Vec<(&'a str, Counts)> {
    let mut hosts = HashMap::<_, Counts>::default();
    for group in groups {
        if let Some(host) = group.host.as_deref() {
            *hosts.entry(host).or_default() += group.counts;
        }
    }
    let mut hosts: Vec<_> = hosts.into_iter().collect();
    hosts.sort_unstable_by_key(|&(host, counts)| (std::cmp::Reverse(counts.requests), host));
    hosts
}

impl TrafficGroup {
    pub(super) fn was_reached(&self) -> bool {
        self.counts.requests > self.counts.refusals.saturating_add(self.unreached)
    }
}

impl Counts {
    /// The requests and refusals of a `decision` or `suppressed` record.
    pub(super) fn of_decision(decision: &Record) -> Self {
        let requests = decision.request_count();
        let refusals = if decision.is_allowed() { 0 } else { requests };
        Self { requests, refusals, ..Self::default() }
    }

    pub(super) fn has_allowed(&self) -> bool {
        self.requests > self.refusals
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.requests = self.requests.saturating_add(more.requests);
        self.refusals = self.refusals.saturating_add(more.refusals);
        self.bytes_up = self.bytes_up.saturating_add(more.bytes_up);
        self.bytes_down = self.bytes_down.saturating_add(more.bytes_down);
        self.unclosed = self.unclosed.saturating_add(more.unclosed);
    }
}
