//! What one launch did, from the chain of its own process.

use serde::Serialize;

use super::operations::{OperationSummary, OperationTally};
use super::summary::HostCounts;
use super::tally::{Counts, TrafficTally};
use crate::audit::read::{LogFiles, LogReader, RecordFilter};
use crate::store::ChangedFiles;
use crate::sys::text::plural;

/// A line names at most this many things, and counts the rest.
const MAX_NAMED: usize = 8;

#[derive(Serialize)]
pub(crate) struct RunSummary {
    #[serde(flatten)]
    counts: Counts,
    /// Busiest first.
    hosts: Vec<HostCounts>,
    #[serde(flatten)]
    operations: OperationSummary,
}

impl RunSummary {
    /// Returns `None` if the chain is not among `log_files`.
    pub(crate) fn of(log_files: &LogFiles, instance: &str) -> anyhow::Result<Option<Self>> {
        let (mut tally, mut operations) = (TrafficTally::default(), OperationTally::default());
        let (mut records, filter) = (
            LogReader::open(&log_files.for_chain(instance), None)?.peekable(),
            RecordFilter::default(),
        );
        if records.peek().is_none() {
            return Ok(None);
        }
        for record in records {
            if filter.matches(&record) {
                operations.add(&record);
                tally.add(record);
            } else if record.event() == "close"
                && let Some(decision) = tally.close(&record)
            {
                operations.close(&decision, &record);
            }
        }
        let hosts = tally
            .hosts()
            .into_iter()
            .map(|(host, counts)| HostCounts { host: host.to_owned(), counts });
        Ok(Some(Self {
            counts: tally.totals(),
            hosts: hosts.collect(),
            operations: operations.into_summary(),
        }))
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
        let lines = [
            ("hosts", hosts(Counts::has_allowed)),
            ("refused", refused),
            ("tokens", first_of(&tokens, tokens.len())),
            ("pushed", first_of(&refs, refs.len())),
        ];
        lines.into_iter().filter_map(|(heading, text)| Some((heading, text?))).collect()
    }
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
