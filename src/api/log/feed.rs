//! The live feed for a set of filters: the latest decisions, the totals and the chart.
//!
//! A feed keeps its position in the log between polls, so each poll reads only new records. A long
//! period is read in time slices, and the page shows partial results meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use super::paging::PageParams;
use super::record::LogRecord;
use super::timeline::{Chart, Timeline};
use crate::audit::read::{
    JoinWindow, LogFiles, LogReader, LogSource, Partial, Record, RecordFilter,
};
use crate::audit::review::{Counts, TrafficTally};

const MAX_FEEDS: usize = 32;
const MAX_ENTRIES: usize = 100;
const MAX_HOSTS: usize = 50;
const MAX_WARNINGS: usize = 5;
const TIME_SLICE: Duration = Duration::from_millis(250);

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(in crate::api) struct Summary {
    totals: Counts,
    /// Every agent that has a matching decision, by name.
    agents: Vec<AgentCounts>,
    /// The busiest 50.
    hosts: Vec<HostCounts>,
    host_count: usize,
    timeline: Chart,
    /// The machines whose records are missing.
    #[schema(value_type = Vec<String>)]
    partial: Partial,
    /// About damaged records, filters that may be typos, and refusals that may match but were only counted.
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct AgentCounts {
    agent: String,
    counts: Counts,
}

#[derive(Serialize, ToSchema)]
struct HostCounts {
    host: String,
    counts: Counts,
}

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct Feed {
    #[serde(flatten)]
    summary: Summary,
    /// The latest 100 decisions, newest first.
    entries: Vec<LogRecord>,
    /// The `cursor` of `/v1/decisions` for the earlier ones.
    next: Option<String>,
    /// The fraction of the period that the answer covers, or null if it covers all.
    progress: Option<f64>,
}

/// Readers with their keys, least recently used first. A reader that is in use is not here.
#[derive(Default)]
pub(in crate::api) struct FeedCache(Mutex<VecDeque<(String, FeedReader)>>);

struct FeedReader {
    filter: RecordFilter,
    log_files: LogFiles,
    reader: LogReader,
    latest: JoinWindow,
    tally: TrafficTally,
    timeline: Timeline,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl FeedCache {
    pub(in crate::api) fn poll(
        &self,
        log: &LogSource,
        key: String,
        filter: RecordFilter,
    ) -> anyhow::Result<Feed> {
        let cached = {
            let mut readers = self.0.lock();
            readers.iter().position(|(known, _)| *known == key).and_then(|at| readers.remove(at))
        };
        let cached = cached.map(|(_, reader)| reader).filter(|own| !own.has_drifted_from(&filter));
        let is_new = cached.is_none();
        let mut reader = cached.map_or_else(|| FeedReader::open(log, filter), Ok)?;
        let feed = reader.poll();
        let mut readers = self.0.lock();
        // Of two polls at the same time, the one that has read for longer is kept.
        if !is_new || readers.iter().all(|(known, _)| *known != key) {
            readers.retain(|(known, _)| *known != key);
            readers.push_back((key, reader));
        }
        if readers.len() > MAX_FEEDS {
            readers.pop_front();
        }
        feed
    }
}

impl Summary {
    /// Reads the whole period.
    pub(in crate::api) fn of(log: &LogSource, filter: RecordFilter) -> anyhow::Result<Self> {
        let mut reader = FeedReader::open(log, filter)?;
        while !reader.read_some() {}
        Ok(reader.summary())
    }
}

impl FeedReader {
    fn open(log: &LogSource, filter: RecordFilter) -> anyhow::Result<Self> {
        let warnings = Arc::new(Mutex::new(filter.warnings()));
        let collected = Arc::clone(&warnings);
        let mut log_files = log.files.with_warning_handler(move |warning| {
            let mut collected = collected.lock();
            if collected.len() < MAX_WARNINGS {
                collected.push(warning);
            }
        });
        log_files.progress = Arc::default();
        let (reader, timeline) = (
            LogReader::open(&log.with_files(log_files.clone()), filter.query())?,
            Timeline::new(filter.since),
        );
        let (latest, tally) = Default::default();
        Ok(Self { filter, log_files, reader, latest, tally, timeline, warnings })
    }

    /// A relative period, such as "the last hour", is fixed when the feed is opened. The feed is
    /// reopened once a bound has drifted by more than a tenth of its distance from now.
    fn has_drifted_from(&self, fresh: &RecordFilter) -> bool {
        let ends = [(self.filter.since, fresh.since), (self.filter.until, fresh.until)];
        ends.into_iter().filter_map(|(own, fresh)| own.zip(fresh)).any(|(own, fresh)| {
            fresh.duration_since(own) > Timestamp::now().duration_since(fresh).abs() / 10
        })
    }

    fn poll(&mut self) -> anyhow::Result<Feed> {
        self.reader.refresh()?;
        let is_complete = self.read_some();
        let progress = &self.log_files.progress;
        let fraction_read =
            progress.done.load(Relaxed) as f64 / progress.total.load(Relaxed).max(1) as f64;
        let latest = self.latest.entries().iter().collect();
        let (entries, next) =
            PageParams::first(MAX_ENTRIES).select(latest, |entry| entry.decision.ts);
        let entries = entries.into_iter().map(LogRecord::of_entry).collect();
        let progress = (!is_complete).then_some(fraction_read.min(1.0));
        Ok(Feed { summary: self.summary(), entries, next, progress })
    }

    /// Returns whether the reader reached the end.
    fn read_some(&mut self) -> bool {
        read_time_slice(&mut self.reader, |record| {
            if record.is_update() {
                self.tally.update(&record);
            } else if self.filter.matches(&record) {
                self.timeline.add(&record);
                self.tally.add(record.clone());
            }
            // The extra entry shows that there is a next page.
            self.latest.push_bounded(record, &self.filter, MAX_ENTRIES + 1);
        })
    }

    fn summary(&mut self) -> Summary {
        let (agents, hosts) = (self.tally.agents().into_iter(), self.tally.hosts());
        let busiest = hosts.iter().take(MAX_HOSTS);
        let end = self.filter.until.map_or(Timestamp::now(), |until| until.min(Timestamp::now()));
        let partial = self.reader.partial().with_suppressed(self.latest.possible_matches);
        let warnings =
            self.warnings.lock().iter().cloned().chain(partial.suppressed_warning()).collect();
        Summary {
            totals: self.tally.totals(),
            agents: agents
                .map(|(agent, counts)| AgentCounts { agent: agent.to_owned(), counts })
                .collect(),
            hosts: busiest
                .map(|&(host, counts)| HostCounts { host: host.to_owned(), counts })
                .collect(),
            host_count: hosts.len(),
            timeline: self.timeline.up_to(end),
            partial,
            warnings,
        }
    }
}

/// Passes records to `take` for about [`TIME_SLICE`]. Returns whether the reader reached the end.
pub(super) fn read_time_slice(reader: &mut LogReader, mut take: impl FnMut(Record)) -> bool {
    const RECORDS_PER_CLOCK_CHECK: usize = 1024;
    let deadline = Instant::now() + TIME_SLICE;
    while Instant::now() < deadline {
        if reader.take(RECORDS_PER_CLOCK_CHECK).map(&mut take).count() < RECORDS_PER_CLOCK_CHECK {
            return true;
        }
    }
    false
}
