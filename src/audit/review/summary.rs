//! A one-page summary of the traffic in a period.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::host_index::{remove_known_hosts, remove_shared_hosts};
use super::operations::{OperationSummary, OperationTally};
use super::tally::{Counts, TrafficGroup, TrafficTally, busiest_hosts};
use super::unused::{UnusedRule, unused_rules};
use crate::audit::read::{Entry, Field, LogReader, LogSource, Partial, RecordFilter};
use crate::config::Policy;
use crate::policy::AGENT_API_HOST;

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TrafficSummary {
    /// The times of the first and the last decision.
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    pub agents: Vec<AgentSummary>,
    /// Newest first.
    pub new_hosts: Vec<HostUsage>,
    pub largest_uploads: Vec<Entry>,
    pub shared_hosts: Vec<HostUsage>,
    #[serde(flatten)]
    pub operations: OperationSummary,
    /// `None` if unused rules cannot be determined from the policy and the filtered traffic.
    pub unused_rules: Option<Vec<UnusedRule>>,
    /// The number of requests omitted from every host list because there were too many hosts.
    pub requests_to_other_hosts: Option<u64>,
    #[serde(skip_serializing_if = "Partial::is_whole")]
    pub partial: Partial,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AgentSummary {
    pub agent: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    pub top_hosts: Vec<HostCounts>,
}

#[derive(Serialize)]
pub(crate) struct HostCounts {
    pub host: String,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Serialize)]
pub(crate) struct HostUsage {
    pub host: String,
    pub first: Timestamp,
    pub agents: BTreeSet<String>,
    #[serde(flatten)]
    pub counts: Counts,
}

impl TrafficSummary {
    /// `top` limits the hosts listed for each agent, and the uploads. `host_index` is a directory
    /// in which to cache the hosts of old segments.
    pub(crate) fn of(
        source: &LogSource,
        filter: &RecordFilter,
        policy: Option<&Policy>,
        host_index: Option<&Path>,
        top: usize,
    ) -> anyhow::Result<Self> {
        let mut reader = LogReader::open(source, filter.query())?;
        let is_in_order = reader.is_in_order();
        let (mut tally, mut uploads, mut period) = (TrafficTally::default(), Vec::new(), None);
        let (mut operations, mut possible_matches) = (OperationTally::default(), 0);
        for record in &mut reader {
            if record.is_update() {
                if let Some(decision) = tally.update(&record) {
                    operations.close(&decision, &record);
                    let bytes = record.number(Field::BytesUp);
                    let entry = || Entry { decision, close: Some(Box::new(record)) };
                    rank_upload(&mut uploads, bytes, entry, top);
                }
            } else if filter.matches(&record) {
                let (first, last) = period.unwrap_or((record.ts, record.ts));
                period = Some((first.min(record.ts), last.max(record.ts)));
                operations.add(&record);
                tally.add(record);
            } else if is_in_order && !tally.awaits_closes() && filter.is_past_end(&record) {
                break;
            } else {
                possible_matches =
                    filter.possible_matches(&record).saturating_add(possible_matches);
            }
        }
        for entry in tally.unclosed() {
            rank_upload(&mut uploads, entry.number(Field::BytesUp), || entry.clone(), top);
        }

        let mut partial = reader.partial().with_suppressed(possible_matches);
        let mut new_hosts = by_host(&tally.groups);
        if let Some(since) = filter.since {
            if let Err(error) = remove_shared_hosts(&mut new_hosts, source, since) {
                partial.add(Partial::of_store_error(&error));
            }
            remove_known_hosts(&mut new_hosts, &source.files, since, host_index)?;
        }
        let mut new_hosts: Vec<_> = new_hosts.into_values().collect();
        new_hosts.sort_by_key(|host| Reverse(host.first));
        let mut reached = by_host(tally.groups.iter().filter(|group| group.was_reached()));
        reached.remove(AGENT_API_HOST);
        let mut shared_hosts: Vec<_> =
            reached.into_values().filter(|h| h.agents.len() > 1).collect();
        shared_hosts.sort_by_key(|host| Reverse((host.agents.len(), host.counts.requests)));
        let policy = policy.filter(|_| filter.covers_all_agent_traffic() && tally.uncounted == 0);
        let (first, last) = period.unzip();
        Ok(Self {
            first,
            last,
            agents: by_agent(&tally.groups, top),
            new_hosts,
            largest_uploads: uploads.into_iter().map(|(_, entry)| entry).collect(),
            shared_hosts,
            operations: operations.into_summary(),
            unused_rules: policy.map(|policy| unused_rules(policy, &tally.groups, &filter.agent)),
            requests_to_other_hosts: Some(tally.uncounted).filter(|&count| count > 0),
            partial,
        })
    }
}

fn rank_upload(
    largest: &mut Vec<(u64, Entry)>,
    bytes: Option<u64>,
    entry: impl FnOnce() -> Entry,
    top: usize,
) {
    let bytes = bytes.unwrap_or(0);
    let rank = largest.partition_point(|(other, _)| *other >= bytes);
    if bytes > 0 && rank < top {
        largest.insert(rank, (bytes, entry()));
        largest.truncate(top);
    }
}

fn by_agent(groups: &[TrafficGroup], top: usize) -> Vec<AgentSummary> {
    let mut agents = BTreeMap::<_, (Counts, Vec<_>)>::new();
    for group in groups {
        let (counts, own) = agents.entry(&group.agent).or_default();
        *counts += group.counts;
        own.push(group);
    }
    let summaries = agents.into_iter().map(|(agent, (counts, own))| {
        let hosts = busiest_hosts(own).into_iter().take(top);
        let top_hosts = hosts.map(|(host, counts)| HostCounts { host: host.to_owned(), counts });
        AgentSummary { agent: agent.clone(), counts, top_hosts: top_hosts.collect() }
    });
    let mut summaries: Vec<_> = summaries.collect();
    summaries.sort_by_key(|agent| Reverse(agent.counts.requests));
    summaries
}

fn by_host<'a>(groups: impl IntoIterator<Item = &'a TrafficGroup>) -> BTreeMap<&'a str, HostUsage> {
    let mut hosts = BTreeMap::new();
    for TrafficGroup { agent, host, first, counts, .. } in groups {
        let Some(host) = host else { continue };
        let used = hosts.entry(host.as_str()).or_insert_with(|| {
            let (agents, counts) = Default::default();
            HostUsage { host: host.clone(), first: *first, agents, counts }
        });
        used.first = used.first.min(*first);
        used.agents.extend(agent.clone());
        used.counts += *counts;
    }
    hosts
}
