//! The live feed for a set of filters: the latest decisions, the totals and the chart.
//!
//! A feed keeps its position in the log between polls, so each poll reads only new records. A long
//! period is read in time slices, and the page shows partial results meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::timeline::Timeline;
use crate::audit::read::{JoinWindow, LogFiles, LogReader, LogSource, Record, RecordFilter};
use crate::audit::review::TrafficTally;

const MAX_FEEDS: usize = 8;
const MAX_ENTRIES: usize = 200;
const MAX_HOSTS: usize = 50;
const MAX_WARNINGS: usize = 5;
const TIME_SLICE: Duration = Duration::from_millis(250);

/// Feeds keyed by query string, least recently used first.
#[derive(Default)]
pub(super) struct FeedCache(VecDeque<(String, Feed)>);

struct Feed {
    filter: RecordFilter,
    log_files: LogFiles,
    reader: LogReader,
    latest: JoinWindow,
    tally: TrafficTally,
    timeline: Timeline,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl FeedCache {
    pub(super) fn poll(&mut self, log: &LogSource, query: &str) -> anyhow::Result<Value> {
        let mut filter = RecordFilter::default();
        form_urlencoded::parse(query.as_bytes())
            .try_for_each(|(name, value)| filter.set(&name, &value))
            .and_then(|()| filter.check())
            .map_err(|error| anyhow!(error))?;
        let cached =
            self.0.iter().position(|(known, _)| known == query).and_then(|at| self.0.remove(at));
        let mut feed = match cached {
            Some((_, feed)) if !feed.has_drifted_from(&filter) => feed,
            _ => Feed::open(log, filter)?,
        };
        let response = feed.poll();
        self.0.push_back((query.to_owned(), feed));
        self.0.drain(..self.0.len().saturating_sub(MAX_FEEDS));
        response
    }
}

impl Feed {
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

    fn poll(&mut self) -> anyhow::Result<Value> {
        self.reader.refresh()?;
        let is_complete = read_time_slice(&mut self.reader, |record| {
            if record.is_update() {
                self.tally.update(&record);
            } else if self.filter.matches(&record) {
                self.timeline.add(&record);
                self.tally.add(record.clone());
            }
            self.latest.push_bounded(record, &self.filter, MAX_ENTRIES);
        });
        let progress = &self.log_files.progress;
        let fraction_read =
            progress.done.load(Relaxed) as f64 / progress.total.load(Relaxed).max(1) as f64;
        let hosts = self.tally.hosts();
        let busiest = hosts
            .iter()
            .take(MAX_HOSTS)
            .map(|(host, counts)| json!({ "host": host, "counts": counts }));
        let totals = self.tally.totals();
        let end = self.filter.until.map_or(Timestamp::now(), |until| until.min(Timestamp::now()));
        Ok(json!({
            "entries": self.latest.entries().iter().rev().collect::<Vec<_>>(),
            "totals": totals,
            "hosts": busiest.collect::<Vec<_>>(),
            "hostCount": hosts.len(),
            "timeline": self.timeline.up_to(end),
            "progress": (!is_complete).then_some(fraction_read.min(1.0)),
            "partial": self.reader.partial(),
            "warnings": *self.warnings.lock(),
        }))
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
