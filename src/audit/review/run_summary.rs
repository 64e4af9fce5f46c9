//! What one launch or job did.

use serde::Serialize;

use super::operations::{OperationSummary, OperationTally};
use super::summary::HostCounts;
use super::tally::{Counts, TrafficTally};
use crate::audit::read::{AgentScope, LogReader, LogSource, Partial, Record, RecordFilter};
use crate::store::{ChangedFiles, RecordQuery};
use crate::sys::text::plural;

/// A line names at most this many things, and counts the rest.
const MAX_NAMED: usize = 8;

#[derive(Serialize)]
pub(crate) struct RunSummary {
    #[serde(flatten)]
    pub counts: Counts,
    /// Busiest first.
    pub hosts: Vec<HostCounts>,
    #[serde(flatten)]
    operations: OperationSummary,
}

/// Gathers a [`RunSummary`].
#[derive(Default)]
pub(super) struct RunTally {
    traffic: TrafficTally,
    operations: OperationTally,
}

impl RunTally {
    /// Takes a decision, or a `progress` or `close` record.
    pub(super) fn add(&mut self, record: Record) {
        if record.is_decision() {
            self.operations.add(&record);
            self.traffic.add(record);
        } else if let Some(decision) = self.traffic.update(&record) {
            self.operations.close(&decision, &record);
        }
    }

    pub(super) fn into_summary(self) -> RunSummary {
        let hosts = self.traffic.hosts().into_iter();
        let hosts = hosts.map(|(host, counts)| HostCounts { host: host.to_owned(), counts });
        RunSummary {
            counts: self.traffic.totals(),
            hosts: hosts.collect(),
            operations: self.operations.into_summary(),
        }
    }
}

impl RunSummary {
    /// Reads the chain of a launch's own process. There is no summary if `source` lacks the chain.
    pub(crate) fn of(
        source: &LogSource,
        instance: &str,
        scope: AgentScope,
    ) -> anyhow::Result<(Option<Self>, Partial)> {
        let mut reader = LogReader::open(&source.for_chain(instance), RecordQuery::default())?;
        let (mut tally, mut filter) = (None, RecordFilter::default());
        filter.scope = scope;
        for record in &mut reader {
            let tally: &mut RunTally = tally.get_or_insert_default();
            if record.is_update() || filter.matches(&record) {
                tally.add(record);
            }
        }
        Ok((tally.map(RunTally::into_summary), reader.partial()))
    }

    /// A heading and a text for each kind of thing that the launch did.
    pub(crate) fn lines(&self) -> Vec<(&'static str, String)> {
        let hosts = |is_named: fn(&Counts) -> bool| {
            let hosts: Vec<_> = self
                .hosts
                .iter()
                .filter(|own| is_named(&own.counts))
                .map(|own| own.host.clone())
                .collect();
            first_of(&hosts, hosts.len())
        };
        let refused = (self.counts.refusals > 0).then(|| {
            let named = hosts(|counts| counts.refusals > 0).map(|hosts| format!(" to {hosts}"));
            plural(self.counts.refusals, "request") + &named.unwrap_or_default()
        });
        let lines = [("hosts", hosts(Counts::has_allowed)), ("refused", refused)];
        present(lines).chain(self.operation_lines()).collect()
    }

    /// The lines for what was done at services.
    pub(crate) fn operation_lines(&self) -> impl Iterator<Item = (&'static str, String)> {
        let OperationSummary { tokens, refs_pushed, .. } = &self.operations;
        let tokens: Vec<_> = tokens
            .iter()
            .map(|own| {
                format!(
                    "{} in ({} cached) and {} out with {}",
                    own.tokens_in, own.tokens_cached, own.tokens_out, own.model
                )
            })
            .collect();
        let refs: Vec<_> =
            refs_pushed.iter().map(|own| format!("{} in {}", own.name, own.repository)).collect();
        present([
            ("tokens", first_of(&tokens, tokens.len())),
            ("pushed", first_of(&refs, refs.len())),
        ])
    }
}

fn present<T>(lines: [(T, Option<String>); 2]) -> impl Iterator<Item = (T, String)> {
    lines.into_iter().filter_map(|(heading, text)| Some((heading, text?)))
}

/// The line of a summary for the files that changed, if there is anything to say.
pub(crate) fn changed_files_line(files: &ChangedFiles) -> Option<(&'static str, String)> {
    let found = first_of(&files.paths, files.count)
        .map(|paths| format!("{paths} changed, and could run outside the jail"));
    let incomplete =
        files.incomplete.then(|| "the writable folders were too large to search whole".to_owned());
    found
        .into_iter()
        .chain(incomplete)
        .reduce(|found, rest| format!("{found}; {rest}"))
        .map(|text| ("review", text))
}

fn first_of(names: &[String], count: usize) -> Option<String> {
    let named = &names[..names.len().min(MAX_NAMED)];
    let rest = (count > named.len()).then(|| format!(" and {} more", count - named.len()));
    (count > 0).then(|| named.join(", ") + &rest.unwrap_or_default())
}
