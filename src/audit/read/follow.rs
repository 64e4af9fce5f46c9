//! Reads the end of the log, and follows new records as they are written.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::entry::Entry;
use super::filter::RecordFilter;
use super::join::JoinWindow;
use super::latest::Found;
use super::partial::Partial;
use super::reader::LogReader;
use super::record::{Field, Record};
use super::source::LogSource;

/// How long a new decision waits for its `close` record before it is shown as open.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_WAITING: usize = 8192;

pub(crate) enum FollowEvent {
    New(Entry),
    /// An entry that was shown as open has closed.
    Closed(Entry),
}

pub(crate) struct LogFollower {
    /// `since` is set to where reading started, because a skipped file is read in full if it grows.
    filter: RecordFilter,
    reader: LogReader,
    waiting: JoinWindow,
    /// When the oldest waiting entries started to wait, and how many such entries remain.
    waited: (Instant, usize),
    shown_open: HashMap<Box<str>, Record>,
}

impl LogFollower {
    /// Finds the last `count` entries, reading no further back than necessary.
    pub(crate) fn open(
        source: &LogSource,
        filter: &RecordFilter,
        count: usize,
    ) -> anyhow::Result<Self> {
        let Found { items: waiting, since, reader } = source.find_decisions(filter, count)?;
        let mut filter = filter.clone();
        filter.since = since;
        let (waited, shown_open) = ((Instant::now(), 0), HashMap::default());
        Ok(Self { filter, reader, waiting, waited, shown_open })
    }

    /// The refusals since the last call that were only counted, and that may match.
    pub(crate) fn take_possible_matches(&mut self) -> u64 {
        std::mem::take(&mut self.waiting.possible_matches)
    }

    pub(crate) fn partial(&self) -> Partial {
        self.reader.partial()
    }

    /// The entries that [`Self::open`] found.
    pub(crate) fn latest(&mut self) -> impl Iterator<Item = Entry> {
        std::iter::from_fn(|| self.pop_waiting())
    }

    /// Checks for records written since the last refresh.
    pub(crate) fn refresh(&mut self) -> anyhow::Result<()> {
        if self.waited.1 == 0 {
            self.waited = (Instant::now(), self.waiting.entries().len());
        }
        self.reader.refresh()
    }

    fn pop_waiting(&mut self) -> Option<Entry> {
        let entry = self.waiting.pop()?;
        self.waited.1 = self.waited.1.saturating_sub(1);
        if let Some(id) = entry.get(Field::Id).filter(|_| entry.awaits_close()) {
            self.shown_open.insert(id.into(), entry.decision.clone());
        }
        Some(entry)
    }
}

/// The iterator can yield more events after each [`LogFollower::refresh`].
impl Iterator for LogFollower {
    type Item = FollowEvent;

    fn next(&mut self) -> Option<FollowEvent> {
        loop {
            let waiting = self.waiting.entries();
            if waiting.front().is_some_and(|e| !e.awaits_close()) || waiting.len() > MAX_WAITING {
                return self.pop_waiting().map(FollowEvent::New);
            }
            let Some(record) = self.reader.next() else {
                let is_overdue = self.waited.1 > 0 && self.waited.0.elapsed() >= CLOSE_TIMEOUT;
                return is_overdue.then(|| self.pop_waiting())?.map(FollowEvent::New);
            };
            if self.filter.matches(&record) {
                self.waiting.push(record);
            } else if !record.is_update() {
                self.waiting.skip(&record, &self.filter);
            } else if let Some(close) = self.waiting.update(record).filter(Record::is_close)
                && let Some(decision) =
                    close.get(Field::Id).and_then(|id| self.shown_open.remove(id))
            {
                return Some(FollowEvent::Closed(Entry { decision, close: Some(Box::new(close)) }));
            }
        }
    }
}
