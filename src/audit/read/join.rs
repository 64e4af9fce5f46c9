//! Joins decisions with their `close` records, in the order of the decisions.
//!
//! Most `close` records follow within a few records, so decisions wait for them in a bounded
//! window. A tunnel can outlast any window. Its `close` record is then found by a lookahead reader,
//! which scans the log at most once and keeps only the `close` records that fall outside the
//! window.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::entry::Entry;
use super::filter::RecordFilter;
use super::partial::Partial;
use super::reader::LogReader;
use super::record::{Field, Record};
use super::source::LogSource;

const MAX_WINDOW_ENTRIES: u64 = 8192;

/// The most recent entries, which can still be joined with their `close` records.
#[derive(Default)]
pub(crate) struct JoinWindow {
    entries: VecDeque<Entry>,
    /// The number of entries removed from the front.
    popped: u64,
    /// For each entry that awaits a `close` record, keyed by id, the number of entries pushed
    /// before it.
    open: HashMap<Box<str>, u64>,
    /// The sum of [`RecordFilter::possible_matches`] for the records that were skipped.
    pub possible_matches: u64,
}

impl JoinWindow {
    pub(super) fn skip(&mut self, record: &Record, filter: &RecordFilter) {
        self.possible_matches =
            self.possible_matches.saturating_add(filter.possible_matches(record));
    }

    pub(crate) fn push(&mut self, decision: Record) {
        if let Some(id) = decision.get(Field::Id).filter(|_| decision.is_allowed()) {
            self.open.insert(id.into(), self.popped + self.entries.len() as u64);
        }
        self.entries.push_back(decision.into());
    }

    /// Joins a `progress` or `close` record with its decision. Returns the record if the decision
    /// is not in the window.
    pub(crate) fn update(&mut self, update: Record) -> Option<Record> {
        let position = update.get(Field::Id).and_then(|id| match update.is_close() {
            true => self.open.remove(id),
            false => self.open.get(id).copied(),
        });
        match position.and_then(|position| self.entries.get_mut((position - self.popped) as usize))
        {
            Some(entry) => entry.close = Some(Box::new(update)),
            None => return Some(update),
        }
        None
    }

    pub(crate) fn pop(&mut self) -> Option<Entry> {
        let entry = self.entries.pop_front()?;
        self.popped += 1;
        if let Some(id) = entry.get(Field::Id).filter(|_| entry.awaits_close()) {
            self.open.remove(id);
        }
        Some(entry)
    }

    pub(crate) fn entries(&self) -> &VecDeque<Entry> {
        &self.entries
    }

    /// Accepts any record, and keeps the last `count` entries that match `filter`.
    pub(crate) fn push_bounded(&mut self, record: Record, filter: &RecordFilter, count: usize) {
        if record.is_update() {
            self.update(record);
        } else if filter.matches(&record) {
            self.push(record);
            if self.entries.len() > count {
                self.pop();
            }
        } else {
            self.skip(&record, filter);
        }
    }
}

/// An iterator over the entries that match a filter, oldest first.
pub(crate) struct JoinedEntries<'a> {
    source: &'a LogSource,
    filter: &'a RecordFilter,
    reader: LogReader,
    is_in_order: bool,
    window: JoinWindow,
    lookahead: Option<Lookahead>,
}

struct Lookahead {
    reader: LogReader,
    matched: u64,
    open: HashMap<Box<str>, u64>,
    /// For each exchange that outlasts the window, its latest `progress` or `close` record.
    late: HashMap<Box<str>, Box<Record>>,
}

impl<'a> JoinedEntries<'a> {
    pub(crate) fn open(source: &'a LogSource, filter: &'a RecordFilter) -> anyhow::Result<Self> {
        let reader = LogReader::open(source, filter.query())?;
        let (is_in_order, window) = (reader.is_in_order(), JoinWindow::default());
        Ok(Self { source, filter, reader, is_in_order, window, lookahead: None })
    }

    pub(crate) fn partial(&self) -> Partial {
        let mut partial = self.reader.partial().with_suppressed(self.window.possible_matches);
        self.lookahead.iter().for_each(|lookahead| partial.add(lookahead.reader.partial()));
        partial
    }

    fn fetch_late_close(&mut self, id: &str) -> Option<Box<Record>> {
        if self.lookahead.is_none() {
            let files = &self.source.files;
            let quiet = self.source.with_files(files.with_warning_handler(drop));
            let reader = LogReader::open(&quiet, self.filter.query());
            let reader = reader.inspect_err(|error| files.warn(error)).ok()?;
            let (open, late) = Default::default();
            self.lookahead = Some(Lookahead { reader, matched: 0, open, late });
        }
        self.lookahead.as_mut()?.fetch(id, self.filter)
    }
}

impl Iterator for JoinedEntries<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        while self.window.entries.front().is_none_or(Entry::awaits_close) {
            if self.window.entries.len() as u64 > MAX_WINDOW_ENTRIES {
                let entry = self.window.pop()?;
                let close = entry.get(Field::Id).and_then(|id| self.fetch_late_close(id));
                return Some(Entry { close: close.or(entry.close), ..entry });
            }
            let Some(record) = self.reader.next() else { break };
            if record.is_update() {
                self.window.update(record);
            } else if self.filter.matches(&record) {
                self.window.push(record);
            } else if self.is_in_order
                && self.window.open.is_empty()
                && self.filter.is_past_end(&record)
            {
                break;
            } else {
                self.window.skip(&record, self.filter);
            }
        }
        self.window.pop()
    }
}

impl Lookahead {
    fn fetch(&mut self, wanted: &str, filter: &RecordFilter) -> Option<Box<Record>> {
        while !self.late.get(wanted).is_some_and(|update| update.is_close())
            && let Some(record) = self.reader.next()
        {
            let id = record.get(Field::Id).unwrap_or_default();
            if filter.matches(&record) {
                self.matched += 1;
                if record.is_allowed() {
                    self.open.insert(id.into(), self.matched);
                }
            } else if record.is_update()
                && let Some(&matched) = self.open.get(id)
            {
                if record.is_close() {
                    self.open.remove(id);
                }
                if id == wanted || self.matched - matched >= MAX_WINDOW_ENTRIES {
                    self.late.insert(id.into(), Box::new(record));
                }
            }
        }
        self.late.remove(wanted)
    }
}
