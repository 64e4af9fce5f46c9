//! Finds the latest records that match a filter, reading no further back than necessary.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::entry::Entry;
use super::event_filter::EventFilter;
use super::filter::RecordFilter;
use super::join::JoinWindow;
use super::partial::Partial;
use super::reader::LogReader;
use super::record::Record;
use super::source::LogSource;
use crate::store::RecordQuery;

const MAX_BUFFERED_WARNINGS: usize = 100;

/// Each attempt reads about this many times as much as the one before it.
const GROWTH: u64 = 8;

/// The result of the attempt that found enough.
pub(super) struct Found<T> {
    pub items: T,
    /// Where the attempt started.
    pub since: Option<Timestamp>,
    pub reader: LogReader,
}

impl LogSource {
    /// The last `count` decisions that match, oldest first. For the page before them, set the
    /// filter's `until` to the time of the first.
    pub(crate) fn latest_decisions(
        &self,
        filter: &RecordFilter,
        count: usize,
    ) -> anyhow::Result<(Vec<Entry>, Partial)> {
        let Found { mut items, reader, .. } = self.find_decisions(filter, count)?;
        let partial = reader.partial().with_suppressed(items.possible_matches);
        Ok((std::iter::from_fn(|| items.pop()).collect(), partial))
    }

    /// Like [`Self::latest_decisions`], for what operators and programs did.
    pub(crate) fn latest_events(
        &self,
        filter: &EventFilter,
        count: usize,
    ) -> anyhow::Result<(Vec<Record>, Partial)> {
        let found = self.read_back(filter.query(), count, |reader, since| {
            let mut latest = VecDeque::new();
            for record in reader.filter(|own| Some(own.ts) >= since && filter.matches(own)) {
                latest.push_back(record);
                latest.drain(..latest.len().saturating_sub(count));
            }
            (latest.len(), latest)
        })?;
        Ok((found.items.into(), found.reader.partial()))
    }

    pub(super) fn find_decisions(
        &self,
        filter: &RecordFilter,
        count: usize,
    ) -> anyhow::Result<Found<JoinWindow>> {
        self.read_back(filter.query(), count, |reader, since| {
            let (mut recent, mut window) = (filter.clone(), JoinWindow::default());
            recent.since = since;
            reader.for_each(|record| window.push_bounded(record, &recent, count));
            (window.entries().len(), window)
        })
    }

    /// Calls `read` with earlier and earlier start times, until it finds `count` items.
    fn read_back<T>(
        &self,
        query: RecordQuery,
        count: usize,
        mut read: impl FnMut(&mut LogReader, Option<Timestamp>) -> (usize, T),
    ) -> anyhow::Result<Found<T>> {
        let mut start_times = self.start_times(&query, count)?;
        loop {
            let start_time = start_times.next().filter(|&time| Some(time) > query.since);
            let since = start_time.or(query.since);
            // Buffer the warnings. If this attempt is abandoned, the next one reads the same lines
            // and would repeat them.
            let warnings = Arc::new(Mutex::new(Vec::new()));
            let buffered = Arc::clone(&warnings);
            let quiet = self.with_files(self.files.with_warning_handler(move |warning| {
                let mut buffered = buffered.lock();
                if buffered.len() < MAX_BUFFERED_WARNINGS {
                    buffered.push(warning);
                }
            }));
            let mut reader = LogReader::open(&quiet, RecordQuery { since, ..query.clone() })?;
            let (found, items) = read(&mut reader, since);
            if found == count || start_time.is_none() {
                warnings.lock().drain(..).for_each(|warning| self.files.warn(warning));
                reader.set_warning_handler(&self.files);
                return Ok(Found { items, since, reader });
            }
        }
    }

    /// Successively earlier times, from the shared log if it has enough records, and otherwise from
    /// the names and sizes of the files. A failure of the store is left for the reader to report.
    fn start_times<'a>(
        &'a self,
        query: &'a RecordQuery,
        count: usize,
    ) -> anyhow::Result<Box<dyn Iterator<Item = Timestamp> + 'a>> {
        let sizes = std::iter::successors(Some(4 * count as u64 + 100), |n| n.checked_mul(GROWTH));
        let mut shared = sizes
            .map_while(|n| self.read_shared(|store| store.time_before_latest(query, n)).ok()?)
            .peekable();
        if shared.peek().is_some() {
            return Ok(Box::new(shared));
        }
        let mut files = self.files.list()?;
        files.retain(|file| query.until.is_none_or(|until| file.start() < until));
        files.sort_unstable_by_key(|file| std::cmp::Reverse(file.start()));
        let (mut start_times, mut bytes, mut enough) = (Vec::new(), 0, 1 << 20);
        files.pop();
        for file in files {
            bytes += file.size();
            if bytes >= enough {
                start_times.push(file.start());
                enough = bytes.saturating_mul(GROWTH);
            }
        }
        Ok(Box::new(start_times.into_iter()))
    }
}
